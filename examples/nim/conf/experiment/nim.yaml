defaults:
  - override /env: my_games:Nim-v0
  - override /policy: dqn

test_opponent: my_games:expert

collector:
  num_envs: 8

buffer:
  size: 15_000 # older rows are of weaker opponents

policy:
  hidden_sizes: [128, 128]
  lr: lin_2e-3
  gamma: 0.9
  n_step: 1
  epsilon: lin_1_to_0.1_over_50%
  target_update: 50

trainer:
  total_steps: 60_000
  step_per_epoch: 6000
  batch_size: 256
  update_per_step: 0.25
  episode_per_test: 200
