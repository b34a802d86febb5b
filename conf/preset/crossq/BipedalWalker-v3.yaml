defaults:
  - /preset/crossq/mujoco
  - _self_

policy:
  target_entropy: -2 # half the usual, as in XQC

trainer:
  total_steps: 150_000
  update_per_step: 2
  episode_per_test: 20
