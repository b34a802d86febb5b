_target_: runner.tracking.TensorBoard
