defaults:
  - override /env: BipedalWalkerHardcore-v3
  - override /wrapper: [time_limit]
  - override /policy: sac

seed: 42

wrapper:
  time_limit:
    max_episode_steps: 1000

policy:
  hidden_sizes: [256, 256]
  lr: lin_7.3e-4
  alpha: 0.005
  tau: 0.01

buffer:
  size: 1e6

trainer:
  total_steps: 1e7
  warmup_steps: 10_000
  batch_size: 256
  step_per_epoch: 5000
  episode_per_test: 3
