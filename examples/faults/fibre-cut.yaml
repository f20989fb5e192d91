# One of two spines is cut for two seconds, and then the other.
# Compare --recovery adaptive with --recovery strict.
version: 1
seed: 1
start: first-packet
topology:
  leaves: 2
  spines: 2
  reroute: 200ms
events:
  - at: 1s
    cut: spine0
  - at: 3s
    restore: spine0
  - at: 4s
    cut: spine1
    for: 2s
