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
trainer:
  total_steps: 1200
  step_per_epoch: 400
  step_per_log: 400
  episode_per_test: 1
  test_max_steps: null
  stop_return: null
  reward_metric: null
  keep_checkpoints: 1
  _target_: runner.training.OnPolicyTrainer
  step_per_collect: 100
  episode_per_collect: null
  repeat_per_collect: 4
  batch_size: 20
policy:
  hidden_sizes:
  - 8
  activation: tanh
  layer_norm: false
  encoder: null
  normalize_obs: true
  lr: 0.009910418012203454
  optimizer: adam
  optimizer_kwargs: {}
  max_grad_norm: 0.5
  gamma: 0.99
  gae_lambda: 0.95
  shared_trunk: false
  normalize_value: true
  normalize_advantage: true
  recompute_advantage: false
  action_bound: clip
  log_std_init: -0.5
  deterministic_test: true
  _target_: runner.policies.PPO
  clip: 0.2
  dual_clip: null
  value_clip: null
  value_coef: 0.5
  entropy_coef: 0
  target_kl: null
wrapper: {}
tracker: {}
