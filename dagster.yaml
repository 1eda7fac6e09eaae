telemetry:
  enabled: false
nux:
  enabled: false
# The same tables as Dagster's SQLite storage, several times faster to write.
instance_class:
  module: corpus_assets.orchestration.storage
  class: Instance
# Runs start at once, and take turns at the output's lock.
run_coordinator:
  module: dagster._core.run_coordinator
  class: DefaultRunCoordinator
# Capturing stdout would start two processes for every run, and take the terminal from the progress bars.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
