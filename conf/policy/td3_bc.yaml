defaults:
  - td3
  - family/offline
  - _self_

policy:
  _target_: runner.policies.TD3BC
  q_weight: 2.5
