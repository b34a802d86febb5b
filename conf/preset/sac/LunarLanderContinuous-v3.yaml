collector:
  num_envs: 8

policy:
  hidden_sizes: [64, 64]
  lr: lin_1.5e-3
  n_step: 3
  tau: 0.01
  target_entropy: -0.4 # at -2, many seeds hover and never try to land; above 0, landings are rough

trainer:
  total_steps: 500_000
  warmup_steps: 5000
  update_per_step: 0.5
  batch_size: 128
  step_per_epoch: 20_000
  episode_per_test: 24
