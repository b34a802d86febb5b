defaults:
  - override /env: pettingzoo:classic/connect_four-v3
  - override /policy: dqn

test_opponent: connect_four:search

collector:
  num_envs: 32

buffer:
  size: 500_000

policy:
  encoder:
    _target_: connect_four.Board
  hidden_sizes: [128]
  lr: lin_1.5e-3
  gamma: 0.85 # so that threats, which are a few moves off, stand out
  n_step: 1
  epsilon: lin_0.4_to_0.1 # without many random moves, it meets too few kinds of board
  double: false
  target_update: 200

trainer:
  total_steps: 2_400_000
  update_per_step: 0.0625
  batch_size: 128
  step_per_epoch: 300_000
  episode_per_test: 300
