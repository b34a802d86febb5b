defaults:
  - /wrapper/reward_scale
  - _self_

policy:
  hidden_sizes: [256]
  lr: lin_5e-4
  target_update: 100

buffer:
  size: 20_000

trainer:
  total_steps: 20_000
  step_per_epoch: 2500
  update_per_step: 0.25
  batch_size: 32
  episode_per_test: 20
