collector:
  num_envs: 8

policy:
  memory: gru
  sequence_length: 64 # so that half the windows that hold a choice hold its cue too
  burn_in: 32 # and the others have it here
  hidden_sizes: [64]
  lr: 1e-3
  target_update: 50

trainer:
  total_steps: 200_000
  step_per_epoch: 20_000
  batch_size: 512
  update_per_step: 0.03
  episode_per_test: 96
