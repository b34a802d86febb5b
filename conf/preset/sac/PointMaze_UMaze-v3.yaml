collector:
  num_envs: 4

policy:
  hidden_sizes: [64, 64, 64]
  normalize_obs: true
  lr: lin_2e-3
  gamma: 0.985
  n_step: 3
  tau: 0.02
  initial_alpha: 0.1

trainer:
  total_steps: 100_000
  step_per_epoch: 20_000
  episode_per_test: 40
  warmup_steps: 3000
  batch_size: 128
