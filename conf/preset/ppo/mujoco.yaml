# From the settings of Tianshou 0.4.5's MuJoCo benchmark. docs/results.md has the differences.
collector:
  num_envs: 64

policy:
  lr: lin_3e-4_to_2e-4
  value_coef: 0.25
  recompute_advantage: true

trainer:
  total_steps: 1_000_000
  step_per_collect: 2048
  step_per_epoch: 50_000
