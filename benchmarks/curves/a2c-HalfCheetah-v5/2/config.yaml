seed: 2
device: cpu
dataset: null
init_from: null
callbacks: {}
env:
  id: HalfCheetah-v5
  kwargs: {}
  max_episode_steps: null
  restore: true
  action_mask: false
  max_sequence_length: 64
engine:
  mode: compiled
  threads: 1
collector:
  _target_: runner.envs.SyncPool
  num_envs: 16
trainer:
  total_steps: 1000000
  step_per_epoch: 50000
  step_per_log: null
  episode_per_test: 10
  test_max_steps: null
  stop_return: null
  reward_metric: null
  keep_checkpoints: 2
  _target_: runner.training.OnPolicyTrainer
  step_per_collect: 80
  episode_per_collect: null
  repeat_per_collect: 1
  batch_size: null
policy:
  hidden_sizes:
  - 64
  - 64
  activation: tanh
  layer_norm: false
  encoder: null
  normalize_obs: true
  lr: lin_7e-4_to_4.7e-4
  optimizer: rmsprop
  optimizer_kwargs:
    eps: 1.0e-05
  max_grad_norm: 0.5
  gamma: 0.99
  gae_lambda: 0.95
  shared_trunk: false
  normalize_value: true
  normalize_advantage: false
  recompute_advantage: false
  action_bound: clip
  log_std_init: -0.5
  deterministic_test: true
  _target_: runner.policies.A2C
  value_coef: 0.5
  entropy_coef: 0.01
tracker: {}
wrapper: {}
