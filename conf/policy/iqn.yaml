defaults:
  - family/qlearning
  - _self_

policy:
  _target_: runner.policies.IQN
  num_quantiles: 8
  num_target_quantiles: 8
  num_acting_quantiles: 32
  num_cosines: 64
  huber: true
