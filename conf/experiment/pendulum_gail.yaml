# It needs dataset=FILE, with an expert's episodes. The env's reward is used only in tests.
defaults:
  - override /env: Pendulum-v1
  - override /policy: ppo
  - override /reward: [gail]

# A policy that outruns the discriminator finds its blind spots, and then forgets the task.
reward:
  gail:
    update_per_step: 0.05

policy:
  lr: lin_2e-4
  entropy_coef: 0.01
  gamma: 0.98

trainer:
  total_steps: 300_000
  step_per_epoch: 25_000
  episode_per_test: 32
