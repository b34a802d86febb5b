# Where our defaults differ from those of Hydra's launchers.
joblib:
  batch_size: "1" # after a few quick jobs, `auto` would hand several long ones to one worker
submitit_local:
  timeout_min: 525_600 # a year: nobody else waits for this machine
submitit_slurm:
  cpus_per_task: 1
  max_num_timeout: 100 # a job that runs out of time is requeued, and continues
ray:
  ray:
    init:
      include_dashboard: false
      log_to_driver: false
      logging_level: error
      object_store_memory: null # a running cluster refuses the value that the launcher would give
    remote:
      num_cpus: 1
