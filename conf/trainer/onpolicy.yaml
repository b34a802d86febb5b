defaults:
  - family/common
  - _self_

_target_: runner.training.OnPolicyTrainer
step_per_collect: 2048
episode_per_collect: null
repeat_per_collect: 1
batch_size: null
