defaults:
  - policy_gradient
  - _self_

policy:
  lr: 1e-3
  cg_iterations: 10
  damping: 0.1
  critic_steps: 20

trainer:
  step_per_collect: 1024
