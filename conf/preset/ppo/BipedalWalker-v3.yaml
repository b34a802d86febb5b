collector:
  num_envs: 8

policy:
  lr: lin_3e-4
  log_std_init: -0.3 # with -1, it settled on crawling

trainer:
  total_steps: 2_000_000
  step_per_collect: 4096
  batch_size: 128
  step_per_epoch: 100_000
  episode_per_test: 32
