collector:
  num_envs: 4

policy:
  memory: gru
  hidden_sizes: [64, 64]
  normalize_obs: true
  lr: lin_1e-3
  target_update: 100

trainer:
  total_steps: 200_000
  batch_size: 128
  update_per_step: 0.25
  episode_per_test: 48
