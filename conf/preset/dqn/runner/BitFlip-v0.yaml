collector:
  num_envs: 4

policy:
  hidden_sizes: [256]
  lr: 1e-3
  gamma: 0.9
  n_step: 1 # the later actions of a longer return were chosen for another goal
  epsilon: 0.2
  target_update: 100

trainer:
  total_steps: 50_000
  step_per_epoch: 5000
  episode_per_test: 100
  update_per_step: 0.25
  batch_size: 128
