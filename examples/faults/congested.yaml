# Each link from a spine down to a leaf is a bottleneck.
# It marks packets with ECN, and drops them when it is full.
version: 1
events:
  - rate: 1Gbit/s
    link: spines
    direction: down
    ecn: 32KiB
    buffer: 512KiB
