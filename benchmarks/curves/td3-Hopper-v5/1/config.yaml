seed: 1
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
collector:
  _target_: runner.envs.SyncPool
  num_envs: 1
buffer:
  _target_: runner.data.Buffer
  size: 1000000
  load: null
trainer:
  total_steps: 1000000
  step_per_epoch: 10000
  step_per_log: null
  episode_per_test: 10
  test_max_steps: null
  stop_return: null
  reward_metric: null
  keep_checkpoints: 2
  _target_: runner.training.OffPolicyTrainer
  step_per_collect: null
  episode_per_collect: null
  update_per_step: 1.0
  warmup_steps: 25000
  batch_size: 256
policy:
  hidden_sizes:
  - 256
  - 256
  activation: relu
  layer_norm: false
  encoder: null
  normalize_obs: false
  lr: 0.0003
  optimizer: adam
  optimizer_kwargs: {}
  max_grad_norm: null
  gamma: 0.99
  n_step: 1
  tau: 0.005
  num_critics: 2
  critic_lr: null
  _target_: runner.policies.TD3
  exploration: gaussian
  exploration_std: 0.1
  ou_theta: 0.15
  target_noise: 0.2
  target_noise_clip: 0.5
  policy_delay: 2
tracker: {}
wrapper: {}
