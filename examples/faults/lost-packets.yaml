# Exactly these packets are lost, on every run.
version: 1
events:
  - {drop: cm-req}                  # the first connection request
  - {drop: ack, nth: 3}
  - {drop: send, nth: 10, count: 2} # the tenth and the eleventh
