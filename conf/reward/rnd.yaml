_target_: runner.rewards.RND
weight: 0.001
replaces_env_reward: false
update_per_step: 0.002
batch_size: 256
lr: 3e-4
normalize_obs: true
hidden_sizes: [64, 64]
output_size: 32
