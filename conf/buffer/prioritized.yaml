defaults:
  - uniform
  - _self_

_target_: runner.data.PrioritizedBuffer
alpha: 0.6
beta: lin_0.4_to_1
