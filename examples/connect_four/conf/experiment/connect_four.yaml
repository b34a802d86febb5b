defaults:
  - override /env: pettingzoo:classic/connect_four-v3
  - override /policy: dqn

test_opponent:
  _target_: connect_four.search
  counts_lines: true # without it, the search is soon too weak to tell checkpoints apart

agents:
  test_opening: 2 # or the two would repeat a few games

collector:
  num_envs: 32

buffer:
  size: 500_000

policy:
  encoder:
    _target_: connect_four.OpenLines
  hidden_sizes: [128]
  lr: lin_1.5e-3
  gamma: 0.97
  n_step: 1
  epsilon: lin_0.3_to_0.05 # without many random moves, it meets too few kinds of board
  double: false
  target_update: 200

trainer:
  total_steps: 2_000_000
  update_per_step: 0.0625
  batch_size: 128
  step_per_epoch: 200_000
  episode_per_test: 300
