defaults:
  - family/actor_critic
  - family/offline
  - _self_

policy:
  _target_: runner.policies.BCQ
  lr: 1e-3
  threshold: 0.3
  num_samples: 10
  max_perturbation: 0.05
  min_q_weight: 0.75
