policy:
  reward_prior_std: 10

trainer:
  total_steps: 5000
  step_per_epoch: 1000
