_target_: runner.tracking.MLflow
uri: null
experiment: runner
