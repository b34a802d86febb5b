collector:
  num_envs: 32

buffer:
  size: 300_000

policy:
  lr: lin_2e-3
  gamma: 0.9
  n_step: 1
  epsilon: 0.5 # both seats blunder often, so that it meets every position
  target_update: 100

trainer:
  total_steps: 300_000
  update_per_step: 0.0625
  batch_size: 256
  step_per_epoch: 100_000
  # The highest return against random play may come from a gamble that a good player punishes.
  best_metric: test/info/loss
  best_mode: min
  episode_per_test: 6000 # the rarest way to lose comes once in 945 games on its side
