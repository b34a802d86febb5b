defaults:
  - family/policy_gradient
  - _self_

policy:
  _target_: runner.policies.PPO
  clip: 0.2
  dual_clip: null
  value_clip: null
  value_coef: 0.5
  entropy_coef: 0
  target_kl: null

trainer:
  repeat_per_collect: 10
  batch_size: 64
