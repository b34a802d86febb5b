defaults:
  - family/natural_gradient
  - _self_

policy:
  _target_: runner.policies.NPG
  step_size: 0.1
