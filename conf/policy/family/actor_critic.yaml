defaults:
  - with_critics
  - _self_

policy:
  gamma: 0.99
  n_step: 1
  tau: 0.005
  num_critics: 2
