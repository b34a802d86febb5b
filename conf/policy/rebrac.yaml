defaults:
  - td3
  - family/offline
  - _self_

policy:
  _target_: runner.policies.ReBRAC
  hidden_sizes: [256, 256, 256]
  lr: 1e-3
  actor_penalty: 0.05
  critic_penalty: 0.1
