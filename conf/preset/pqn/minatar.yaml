# After Gallici et al., 2024, with a quarter of the envs and twice the rate, to suit the budget.
policy:
  encoder: minatar
  hidden_sizes: [128]
  lr: lin_1e-3
  epsilon: lin_1_to_0.05_over_10%

collector:
  num_envs: 32

trainer:
  total_steps: 1_000_000
  step_per_epoch: 100_000
  test_max_steps: 5000 # the games have no time limit
  step_per_collect: 1024
  repeat_per_collect: 2
  batch_size: 128
