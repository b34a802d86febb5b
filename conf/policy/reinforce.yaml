defaults:
  - family/policy_gradient
  - _self_

policy:
  _target_: runner.policies.REINFORCE
  lr: 3e-3
  gae_lambda: 1
  baseline: true
  value_coef: 0.5
  entropy_coef: 0
