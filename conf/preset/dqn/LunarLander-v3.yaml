collector:
  num_envs: 4

buffer:
  size: 50_000

policy:
  hidden_sizes: [64, 64]
  dueling: true
  lr: lin_1e-3
  epsilon: lin_1_to_0.02_over_10%

trainer:
  total_steps: 300_000
  update_per_step: 0.5
  batch_size: 128
  step_per_epoch: 20_000
  episode_per_test: 24
