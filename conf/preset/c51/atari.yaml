defaults:
  - /preset/dqn/atari
  - _self_

policy:
  v_min: -10
  v_max: 10
