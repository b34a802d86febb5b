defaults:
  - ddpg
  - _self_

policy:
  _target_: runner.policies.TD3
  num_critics: 2
  target_noise: 0.2
  target_noise_clip: 0.5
  policy_delay: 2
