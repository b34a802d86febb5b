_target_: runner.envs.TensorPool
num_envs: 1
