defaults:
  - /preset/c51/atari
  - _self_

policy:
  epsilon: 0
