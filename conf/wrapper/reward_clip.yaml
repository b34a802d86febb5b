_target_: gymnasium.wrappers.ClipReward
min_reward: -1
max_reward: 1
train_only: true
