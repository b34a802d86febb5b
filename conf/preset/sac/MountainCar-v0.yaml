# Random actions seldom reach the goal. Q starts above every true return, and one critic with a slow
# target keeps it there in states that are yet to be seen, which draws the actor to them.
collector:
  num_envs: 4

buffer:
  size: 30_000

policy:
  hidden_sizes: [64, 64]
  normalize_obs: true
  lr: lin_2e-3
  n_step: 3
  tau: 0.002
  num_critics: 1
  initial_alpha: 0.02
  target_entropy: 0.3

trainer:
  total_steps: 200_000
  update_per_step: 0.5
  batch_size: 64
  episode_per_test: 16
