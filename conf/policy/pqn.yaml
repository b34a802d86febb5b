defaults:
  - family/neural
  - _self_
  - override /trainer: onpolicy
  - override /buffer: null

policy:
  _target_: runner.policies.PQN
  hidden_sizes: [128, 128]
  layer_norm: true
  lr: lin_1e-3
  max_grad_norm: 10
  gamma: 0.99
  q_lambda: 0.65
  epsilon: lin_1_to_0.05_over_20%

collector:
  num_envs: 16

trainer:
  step_per_collect: 512
  repeat_per_collect: 4
  batch_size: 128
