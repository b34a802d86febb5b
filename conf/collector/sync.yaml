_target_: runner.envs.SyncPool
num_envs: 1
