defaults:
  - sac
  - family/offline
  - _self_

policy:
  _target_: runner.policies.CQL
  conservative_weight: 5
  target_gap: null
  num_samples: 10
