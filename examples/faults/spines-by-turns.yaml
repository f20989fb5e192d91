# The two spines are cut by turns, for as long as the job runs, so every connection loses its path.
# Each time the fabric takes 50 ms to route around the cut.
version: 1
start: first-packet
topology:
  leaves: 4
  spines: 2
  reroute: 50ms
events:
  - {at: 20ms, cut: spine0, for: 200ms, every: 1s}
  - {at: 520ms, cut: spine1, for: 200ms, every: 1s}
