_target_: runner.tracking.WandB
project: null
entity: null
mode: null
force_mode: null
checkpoints: false
