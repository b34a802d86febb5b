_target_: gymnasium.wrappers.TimeLimit
max_episode_steps: 1000
