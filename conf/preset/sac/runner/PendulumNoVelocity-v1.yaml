policy:
  memory: gru
  memory_inputs: [action, reward]
  hidden_sizes: [64, 64]
  lr: 1e-3
  gamma: 0.98

trainer:
  total_steps: 30_000
  step_per_epoch: 2500
  update_per_step: 0.5
  episode_per_test: 20
