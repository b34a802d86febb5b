collector:
  num_envs: 8

policy:
  memory: gru
  sequence_length: 64 # so that half the chunks that hold a choice hold its cue too
  lr: lin_1e-3

trainer:
  total_steps: 300_000
  step_per_epoch: 20_000
  batch_size: 256
  repeat_per_collect: 4
  episode_per_test: 96
