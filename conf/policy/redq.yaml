defaults:
  - sac
  - _self_

policy:
  _target_: runner.policies.REDQ
  num_critics: 10
  subset_size: 2
  policy_delay: 20

trainer:
  update_per_step: 20
