collector:
  num_envs: 8

policy:
  hidden_sizes: [64, 64]
  lr: 1e-3
  n_step: 3
  tau: 0.01

trainer:
  total_steps: 300_000
  warmup_steps: 5000
  update_per_step: 0.5
  batch_size: 128
  step_per_epoch: 20_000
  episode_per_test: 24
