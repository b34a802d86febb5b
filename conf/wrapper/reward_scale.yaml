_target_: runner.envs.ScaleReward
scale: 0.01
train_only: true
