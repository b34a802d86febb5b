_target_: runner.tracking.MLflow
uri: null
experiment: runner
video: false
model: false
register_as: null
