# It needs the minigrid package. Despite its name, this version of the env has six rooms.
defaults:
  - override /env: MiniGrid-MultiRoom-N4-S5-v0
  - override /policy: ppo
  - override /reward: [rnd]

wrapper:
  image:
    _target_: minigrid.wrappers.ImgObsWrapper
  flatten:
    _target_: gymnasium.wrappers.FlattenObservation

collector:
  num_envs: 16

policy:
  lr: 1e-3
  entropy_coef: 0.01
  deterministic_test: false # without memory, the greedy policy may turn on the spot for ever

trainer:
  total_steps: 3e6
  repeat_per_collect: 4
  batch_size: 256
  step_per_epoch: 50_000
  episode_per_test: 32
  stop_return: 0.6
