defaults:
  - family/actor_critic
  - _self_

policy:
  _target_: runner.policies.SAC
  alpha: auto
  initial_alpha: 1
  target_entropy: null
  conditioned_sigma: true
