collector:
  num_envs: 16

policy:
  lr: lin_1e-3
  gamma: 0.995 # with 0.999, returns sag after an early peak
  gae_lambda: 0.97
  entropy_coef: 0.003

trainer:
  total_steps: 1_000_000
  step_per_collect: 4096
  repeat_per_collect: 4
  step_per_epoch: 50_000
  episode_per_test: 32
