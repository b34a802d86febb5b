defaults:
  - override /env: maze
  - override /policy: dqn
  - override /collector: subprocess

collector:
  num_envs: 4

policy:
  hidden_sizes: [32]
  lr: 1e-2
  target_update: 25

trainer:
  total_steps: 5000
  step_per_epoch: 1000
  warmup_steps: 200
  update_per_step: 0.25
