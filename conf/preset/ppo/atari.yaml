# The usual settings for 10,000,000 steps of four frames. They have not been tuned here.
collector:
  num_envs: 8

policy:
  hidden_sizes: [512]
  activation: relu
  shared_trunk: true
  lr: lin_2.5e-4
  clip: 0.1
  entropy_coef: 0.01

trainer:
  total_steps: 10_000_000
  step_per_epoch: 250_000
  step_per_collect: 1024
  repeat_per_collect: 4
  batch_size: 256
