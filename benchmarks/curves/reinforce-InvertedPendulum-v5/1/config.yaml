seed: 1
device: cpu
dataset: null
init_from: null
callbacks: {}
env:
  id: InvertedPendulum-v5
  kwargs: {}
  max_episode_steps: null
  restore: true
  action_mask: false
  max_sequence_length: 64
engine:
  mode: eager
  threads: 1
collector:
  _target_: runner.envs.SyncPool
  num_envs: 64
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
  step_per_collect: 2048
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
  lr: lin_1e-3_to_6.7e-4
  optimizer: adam
  optimizer_kwargs: {}
  max_grad_norm: 0.5
  gamma: 0.99
  gae_lambda: 1.0
  shared_trunk: false
  normalize_value: true
  normalize_advantage: true
  recompute_advantage: false
  action_bound: tanh
  log_std_init: -0.5
  deterministic_test: true
  _target_: runner.policies.REINFORCE
  baseline: true
  value_coef: 0.5
  entropy_coef: 0
tracker: {}
wrapper: {}
