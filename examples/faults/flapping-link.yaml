# A transceiver that comes and goes faster than the switches reroute.
version: 1
topology:
  leaves: 4
  spines: 4
  reroute: 500ms
  hosts:
    10.0.0.1: leaf0
    10.0.0.2: leaf3
events:
  - flap: leaf0-spine1
    down: 20ms
    up: 80ms
