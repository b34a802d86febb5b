# From the settings of Tianshou 0.4.5's MuJoCo benchmark. docs/results.md has the differences.
policy:
  lr: 1e-3
  alpha: 0.2

trainer:
  total_steps: 1_000_000
  warmup_steps: 10_000
  step_per_epoch: 10_000
