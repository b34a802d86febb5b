defaults:
  - family/qlearning
  - _self_

policy:
  _target_: runner.policies.DQN
  huber: true
