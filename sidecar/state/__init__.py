"""What outlives the process: idempotency keys, and the spool."""
