defaults:
  - family/qlearning
  - _self_

policy:
  _target_: munchausen.Munchausen
  temperature: 0.03
  bonus_scale: 0.9
  bonus_floor: -1
  n_step: 1 # the bonus is for one action
  double: false
