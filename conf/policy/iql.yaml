defaults:
  - family/actor_critic
  - family/offline
  - _self_

policy:
  _target_: runner.policies.IQL
  expectile: 0.7
  inverse_temperature: 3
  max_weight: 100
