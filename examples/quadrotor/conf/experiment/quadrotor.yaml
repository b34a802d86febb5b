defaults:
  - override /env: quadrotor
  - override /policy: ppo
  - override /collector: tensor

collector:
  num_envs: 64

policy:
  lr: lin_2e-3
  log_std_init: -1

trainer:
  total_steps: 200_000
  step_per_epoch: 50_000
  step_per_collect: 4096
  batch_size: 512
  repeat_per_collect: 5
  episode_per_test: 50
