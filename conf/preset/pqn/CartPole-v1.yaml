policy:
  normalize_obs: true
  q_lambda: 0.95

trainer:
  step_per_epoch: 5120
  episode_per_test: 32
