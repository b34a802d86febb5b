defaults:
  - family/actor_critic
  - family/offline
  - _self_

policy:
  _target_: runner.policies.CRR
  num_critics: 1
  weighting: exp
  inverse_temperature: 1
  max_weight: 20
  num_samples: 4
