defaults:
  - sac
  - _self_

policy:
  _target_: runner.policies.TQC
  num_quantiles: 25
  dropped_quantiles: 2
