defaults:
  - family/qlearning
  - _self_

policy:
  _target_: runner.policies.QRDQN
  num_quantiles: 32
  huber: true
