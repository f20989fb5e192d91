# Each host has its own leaf. One packet in a hundred is lost, and one of the two spines is cut
# again and again while the job runs. Each time the fabric takes 100 ms to route around it.
version: 1
seed: 1
start: first-packet
topology:
  leaves: 4
  spines: 2
  reroute: 100ms
events:
  - loss: 1%
  - at: 50ms
    cut: spine0
    for: 300ms
    every: 400ms
