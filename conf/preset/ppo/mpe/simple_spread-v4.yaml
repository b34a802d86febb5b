collector:
  num_envs: 32

policy:
  critic_only: [state] # MAPPO. With null, each agent's critic has only its own observation.
  hidden_sizes: [128, 128]
  activation: relu
  lr: lin_1.5e-3
  gamma: 0.85 # a move pays within a few steps, and the rest is the other agents' noise
  gae_lambda: 0.6
  recompute_advantage: true
  entropy_coef: 0.02

trainer:
  total_steps: 560_000
  step_per_collect: 1600
  batch_size: 480
  step_per_epoch: 80_000
  episode_per_test: 128
