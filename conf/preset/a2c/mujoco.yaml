# From the settings of Tianshou 0.4.5's MuJoCo benchmark. docs/results.md has the differences.
collector:
  num_envs: 16

policy:
  lr: lin_7e-4_to_4.7e-4
  entropy_coef: 0.01
  optimizer_kwargs: {eps: 1e-5}

trainer:
  total_steps: 1_000_000
  step_per_collect: 80
  step_per_epoch: 50_000
