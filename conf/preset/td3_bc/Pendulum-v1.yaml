policy:
  hidden_sizes: [64, 64]
  lr: 3e-3
  gamma: 0.95
  tau: 0.05
  n_step: 5
  q_weight: 0.5  # from 0.75, it leaves the narrow expert data for actions that the critic overrates

trainer:
  total_steps: 4000
  step_per_epoch: 1000
  batch_size: 128
