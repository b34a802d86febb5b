defaults:
  - family/natural_gradient
  - _self_

policy:
  _target_: runner.policies.TRPO
  max_kl: 0.01
  backtrack_ratio: 0.8
  max_backtracks: 10
