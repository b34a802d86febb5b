# @package trainer
total_steps: 100_000
step_per_epoch: 10_000
step_per_log: null
episode_per_test: 10
test_max_steps: null
stop_return: null
best_metric: test/return
best_mode: max
reward_metric: null
keep_checkpoints: 2
