seed: 6
device: cpu
dataset: null
init_from: null
callbacks: {}
env:
  id: Hopper-v5
  kwargs: {}
  max_episode_steps: null
  restore: true
  action_mask: false
  max_sequence_length: 64
engine:
  mode: compiled
  threads: 1
  dump: false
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
  repeat_per_collect: 10
  batch_size: 64
policy:
  hidden_sizes:
  - 64
  - 64
  activation: tanh
  layer_norm: false
  encoder: null
  normalize_obs: true
  lr: lin_3e-4_to_2e-4
  optimizer: adam
  optimizer_kwargs: {}
  max_grad_norm: 0.5
  gamma: 0.99
  gae_lambda: 0.95
  shared_trunk: false
  normalize_value: true
  normalize_advantage: true
  recompute_advantage: true
  action_bound: clip
  log_std_init: -0.5
  deterministic_test: true
  _target_: runner.policies.PPO
  clip: 0.2
  dual_clip: null
  value_clip: null
  value_coef: 0.25
  entropy_coef: 0
  target_kl: null
tracker: {}
wrapper: {}
