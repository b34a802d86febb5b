# The usual settings for 10,000,000 steps of four frames. They have not been tuned here.
policy:
  hidden_sizes: [512]
  lr: 6.25e-5
  optimizer_kwargs: {eps: 1.5e-4}
  epsilon: lin_1_to_0.01_over_250_000
  target_update: 2000

trainer:
  total_steps: 10_000_000
  step_per_epoch: 250_000
  warmup_steps: 20_000
  update_per_step: 0.25
  batch_size: 32
