defaults:
  - with_critics
  - _self_
  - override /trainer: onpolicy
  - override /buffer: null

policy:
  hidden_sizes: [64, 64]
  activation: tanh
  normalize_obs: true
  max_grad_norm: 0.5
  gamma: 0.99
  gae_lambda: 0.95
  shared_trunk: false
  normalize_value: true
  normalize_advantage: true
  recompute_advantage: false
  action_bound: clip
  log_std_init: -0.5
  deterministic_test: true
  # docs/exploration.md says what null means for each of these.
  exploration: null
  sde_period: null
