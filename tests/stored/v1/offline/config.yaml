seed: 0
device: cpu
dataset: pendulum.hdf5
init_from: null
callbacks: {}
env:
  id: Pendulum-v1
  kwargs: {}
  max_episode_steps: 30
  restore: true
  action_mask: false
  max_sequence_length: 64
engine:
  mode: eager
  threads: 1
collector:
  _target_: runner.envs.SyncPool
  num_envs: 1
trainer:
  total_steps: 60
  step_per_epoch: 20
  step_per_log: 500
  episode_per_test: 1
  test_max_steps: null
  stop_return: null
  reward_metric: null
  keep_checkpoints: 1
  _target_: runner.training.OfflineTrainer
  batch_size: 16
  held_out: 0.05
policy:
  hidden_sizes:
  - 8
  activation: relu
  layer_norm: false
  encoder: null
  normalize_obs: true
  lr: 0.01
  optimizer: adam
  optimizer_kwargs: {}
  max_grad_norm: null
  _target_: runner.policies.BC
wrapper: {}
tracker: {}
