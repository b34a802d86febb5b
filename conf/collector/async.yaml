_target_: runner.envs.AsyncPool
num_envs: 1
wait_num: 1
timeout: null
worker_timeout: 600
