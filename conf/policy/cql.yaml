defaults:
  - sac
  - family/offline
  - _self_

policy:
  _target_: runner.policies.CQL
  lr: 1e-4
  critic_lr: 3e-4
  conservative_weight: 5
  target_gap: null
  num_samples: 10
