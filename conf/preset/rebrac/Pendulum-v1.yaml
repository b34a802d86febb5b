policy:
  hidden_sizes: [64, 64]
  lr: lin_3e-3
  gamma: 0.99
  tau: 0.05
  n_step: 40
  actor_penalty: 0.85 # at 0.6, it sometimes leaves the narrow expert data

trainer:
  total_steps: 4000
  step_per_epoch: 1000
  batch_size: 128
