defaults:
  - family/neural
  - family/offline
  - _self_

policy:
  _target_: runner.policies.BC

trainer:
  total_steps: 20_000
  step_per_epoch: 2000
