_target_: runner.tracking.WandB
project: runner
entity: null
mode: null
checkpoints: false
