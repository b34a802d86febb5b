defaults:
  - family/qlearning
  - _self_

policy:
  _target_: runner.policies.FQF
  num_quantiles: 32
  num_cosines: 64
  huber: true
  fraction_lr: 1e-6
  fraction_entropy_coef: 0.001
