# The error paths that a program seldom takes.
version: 1
events:
  - fail: ibv_post_send
    nth: 100000
    errno: ENOMEM
  - at: 2s
    port: down
    for: 200ms    # perftest's QPs give up after 537 ms
  - at: 5s
    qp-error: all
  - at: 8s
    fatal: all
