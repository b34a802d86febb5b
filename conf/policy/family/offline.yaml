# Comes after the family that a policy's networks are from.
defaults:
  - _self_
  - override /trainer: offline
  - override /buffer: null

policy:
  normalize_obs: true
