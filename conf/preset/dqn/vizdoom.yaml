# A starting point. It has not been tuned.
policy:
  hidden_sizes: [256]
  lr: 1e-4
  target_update: 1000

buffer:
  size: 100_000

trainer:
  total_steps: 1_000_000
  step_per_epoch: 50_000
  update_per_step: 0.25
  batch_size: 32
