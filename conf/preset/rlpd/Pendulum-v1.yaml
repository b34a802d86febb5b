policy:
  hidden_sizes: [64, 64]
  lr: 2e-3
  gamma: 0.98
  tau: 0.02
  initial_alpha: 0.3
  policy_delay: 2

trainer:
  total_steps: 2000
  step_per_epoch: 500
  warmup_steps: 100
  batch_size: 64
  update_per_step: 2
