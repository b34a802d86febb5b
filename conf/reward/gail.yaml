_target_: runner.rewards.GAIL
weight: 1
replaces_env_reward: true
update_per_step: 0.01
batch_size: 256
lr: 3e-4
normalize_obs: true
hidden_sizes: [64, 64]
sign: positive
