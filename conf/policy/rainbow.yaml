defaults:
  - c51
  - _self_
  - override /buffer: prioritized

policy:
  double: true
  dueling: true
  noisy: true
  n_step: 3
  epsilon: 0
