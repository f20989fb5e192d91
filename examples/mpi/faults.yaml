# Each host has its own leaf. One packet in a hundred is lost, and one of the two spines is cut
# while the job runs. The fabric never reroutes, so the hosts must find the other spine themselves.
version: 1
seed: 1
start: first-packet
topology:
  leaves: 4
  spines: 2
  reroute: never
events:
  - loss: 1%
  - at: 50ms
    cut: spine0
