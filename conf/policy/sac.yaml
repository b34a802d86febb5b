defaults:
  - family/actor_critic
  - _self_

policy:
  _target_: runner.policies.SAC
  alpha: auto
  initial_alpha: 1
  target_entropy: null
  conditioned_sigma: true
  # docs/exploration.md says what null means for each of these.
  exploration: null
  sde_period: null
  log_std_init: null
