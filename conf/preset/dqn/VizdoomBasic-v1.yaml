defaults:
  - /wrapper/reward_scale
  - _self_

policy:
  hidden_sizes: [256]
  lr: lin_5e-4
  target_update: 100
  epsilon: lin_1_to_0.05_over_40%

buffer:
  size: 10_000

trainer:
  total_steps: 10_000
  step_per_epoch: 2000
  update_per_step: 0.25
  batch_size: 32
  episode_per_test: 20
