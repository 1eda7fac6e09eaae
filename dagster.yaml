telemetry:
  enabled: false
nux:
  enabled: false
# Runs start within a second, however many there are, and take turns at the output's lock.
run_queue:
  dequeue_interval_seconds: 1
  max_concurrent_runs: -1
# Capturing stdout would start two processes for every run, and take the terminal from the progress bars.
# Dagster documents this class, and exports it under no other name.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
