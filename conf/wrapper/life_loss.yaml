_target_: runner.envs.LifeLoss
train_only: true
