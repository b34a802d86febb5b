# The sizes of Young and Tian, 2019, with a quarter of the updates, and Adam at a falling rate.
policy:
  encoder: minatar
  hidden_sizes: [128]
  lr: lin_5e-4
  epsilon: lin_1_to_0.1_over_100_000
  target_update: 250

buffer:
  size: 100_000

trainer:
  total_steps: 1_000_000
  step_per_epoch: 100_000
  test_max_steps: 5000 # the games have no time limit
  warmup_steps: 5000
  update_per_step: 0.25
  batch_size: 32
