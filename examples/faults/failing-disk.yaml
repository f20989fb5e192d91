# A disk of `verbena nvme serve` that is wearing out. None of these changes the served file.
version: 1
events:
  - disk-error: read-error
    blocks: 2048-2055
    command: read
  - disk-error: write-fault
    command: write
    nth: 1000
  - at: 2s
    disk-delay: 20ms
    for: 1.5s
  - at: 5s
    disk-hang: flush    # the host times out, and sends it again
  - at: 60s
    disk-reset: all
