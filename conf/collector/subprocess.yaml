_target_: runner.envs.SubprocessPool
num_envs: 1
num_workers: null
worker_timeout: 600
