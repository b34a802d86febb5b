defaults:
  - override /env: my_games:Nim-v0
  - override /policy: dqn

opponent: [self, pool]
test_opponent: my_games:expert

collector:
  num_envs: 8

policy:
  hidden_sizes: [64, 64]
  lr: lin_3e-3
  n_step: 1
  target_update: 50

trainer:
  total_steps: 30_000
  step_per_epoch: 3000
  update_per_step: 0.25
  episode_per_test: 200
