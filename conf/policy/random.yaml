defaults:
  - _self_
  - override /trainer: onpolicy
  - override /buffer: null

policy:
  _target_: runner.policies.Random
