policy:
  hidden_sizes: [64, 64]
  lr: lin_3e-3
  gamma: 0.98
  tau: 0.05
  n_step: 20
  actor_penalty: 0.6 # at 0.3, it sometimes leaves the narrow expert data

trainer:
  total_steps: 4000
  step_per_epoch: 1000
  batch_size: 128
