defaults:
  - neural
  - _self_

policy:
  hidden_sizes: [128, 128]
  lr: 5e-4
  max_grad_norm: 10
  gamma: 0.99
  n_step: 3
  epsilon: lin_1_to_0.05_over_20%
  double: true
  dueling: false
  noisy: false
  noisy_std: 0.5
  target_update: 250
  tau: 1

trainer:
  batch_size: 64
