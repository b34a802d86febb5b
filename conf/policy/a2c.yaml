defaults:
  - family/policy_gradient
  - _self_

policy:
  _target_: runner.policies.A2C
  lr: 7e-4
  optimizer: rmsprop
  normalize_advantage: false
  value_coef: 0.5
  entropy_coef: 0

collector:
  num_envs: 8

trainer:
  step_per_collect: 40
