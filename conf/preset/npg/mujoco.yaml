# From the settings of Tianshou 0.4.5's MuJoCo benchmark. docs/results.md has the differences.
collector:
  num_envs: 16

policy:
  lr: lin_1e-3_to_6.7e-4

trainer:
  total_steps: 1_000_000
  step_per_collect: 1024
  step_per_epoch: 50_000
