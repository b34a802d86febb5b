defaults:
  - uniform
  - _self_

_target_: runner.data.HindsightBuffer
goals: 4
strategy: future
