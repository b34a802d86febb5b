defaults:
  - family/qlearning
  - _self_

policy:
  _target_: runner.policies.C51
  num_atoms: 51
  v_min: -100 # the range of returns for rewards within ±1, at this gamma
  v_max: 100
