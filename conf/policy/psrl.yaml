defaults:
  - _self_
  - override /trainer: onpolicy
  - override /buffer: null

policy:
  _target_: runner.policies.PSRL
  gamma: 0.99
  transition_prior: 1
  reward_prior_mean: 0
  reward_prior_std: 1

trainer:
  step_per_collect: 100
