defaults:
  - override /env: battery
  - override /policy: ppo

env:
  curriculum:
    wear: lin_0_to_50_over_30%

test_env:
  kwargs:
    split: val

collector:
  num_envs: 8

trainer:
  total_steps: 100_000
  step_per_collect: 1000
  episode_per_test: 100 # every validation day
  best_metric: test/info/profit
