# It was tuned on RepeatPreviousEasy.
collector:
  num_envs: 8

policy:
  memory: gru
  gamma: 0.9
  lr: lin_1e-3

trainer:
  total_steps: 500_000
  step_per_epoch: 50_000
  batch_size: 256
  repeat_per_collect: 4
  episode_per_test: 24
