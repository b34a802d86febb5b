defaults:
  - family/common
  - _self_

_target_: runner.training.OffPolicyTrainer
step_per_collect: null
episode_per_collect: null
update_per_step: 1
warmup_steps: 1000
batch_size: 256
