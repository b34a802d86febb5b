seed: 0
device: cpu
dataset: null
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
buffer:
  _target_: runner.data.PrioritizedBuffer
  size: 2000
  load: null
  alpha: 0.6
  beta: lin_0.4_to_1
trainer:
  total_steps: 1980
  step_per_epoch: 1000
  step_per_log: 500
  episode_per_test: 1
  test_max_steps: null
  stop_return: null
  reward_metric: null
  keep_checkpoints: 1
  _target_: runner.training.OffPolicyTrainer
  step_per_collect: null
  episode_per_collect: null
  update_per_step: 1.0
  warmup_steps: 1900
  batch_size: 16
policy:
  hidden_sizes:
  - 8
  activation: relu
  layer_norm: false
  encoder: null
  normalize_obs: false
  lr: 0.01
  optimizer: adam
  optimizer_kwargs: {}
  max_grad_norm: null
  gamma: 0.99
  n_step: 1
  tau: 0.005
  num_critics: 2
  critic_lr: null
  _target_: runner.policies.SAC
  alpha: auto
  initial_alpha: 1.0
  target_entropy: null
  conditioned_sigma: true
wrapper: {}
tracker: {}
