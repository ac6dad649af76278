from batchner.concurrency import cpu_limit as cpu_limit  # FORWARD
