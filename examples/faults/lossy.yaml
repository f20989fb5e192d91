# A bad cable: a little of everything, from the start.
version: 1
seed: 7
events:
  - loss: 1%
  - burst-loss: 0.05%
    length: 8
  - delay: 100us
  - jitter: 50us
  - reorder: 0.5%
    by: 300us
  - duplicate: 0.5%
  - corrupt: 0.1%
