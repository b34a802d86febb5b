_target_: runner.envs.time_limit
max_episode_steps: 1000
observe_remaining: false
