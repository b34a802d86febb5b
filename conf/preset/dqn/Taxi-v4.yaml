policy:
  hidden_sizes: [64]
  lr: lin_2e-3
  gamma: 0.95
  n_step: 1
  target_update: 100
  epsilon: lin_1_to_0.05_over_50%

trainer:
  total_steps: 50_000
  update_per_step: 0.5
  episode_per_test: 50
