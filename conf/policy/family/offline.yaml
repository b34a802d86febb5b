defaults:
  - neural
  - _self_
  - override /trainer: offline
  - override /buffer: null

policy:
  normalize_obs: true
