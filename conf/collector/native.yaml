_target_: runner.envs.NativePool
num_envs: 1
