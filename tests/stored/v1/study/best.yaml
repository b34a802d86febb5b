# @package _global_
# The best of 1 trials: 0, with -196.406.
defaults:
- override /env: Pendulum-v1
- override /policy: ppo
- override /tracker: []
- override /preset: null
- _self_
env:
  max_episode_steps: 30
device: cpu
engine:
  mode: eager
policy:
  hidden_sizes:
  - 8
  lr: 0.009910418012203454
trainer:
  episode_per_test: 1
  keep_checkpoints: 1
  total_steps: 1200
  step_per_collect: 100
  step_per_epoch: 400
  step_per_log: 400
  repeat_per_collect: 4
  batch_size: 20
