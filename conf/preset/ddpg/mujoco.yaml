# From the settings of Tianshou 0.4.5's MuJoCo benchmark. docs/results.md has the differences.
policy:
  lr: 1e-3

trainer:
  total_steps: 1_000_000
  warmup_steps: 25_000
  step_per_epoch: 10_000
