defaults:
  - family/common
  - _self_

_target_: runner.training.OfflineTrainer
batch_size: 256
held_out: 0.05
