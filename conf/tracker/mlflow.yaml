_target_: runner.tracking.MLflow
uri: null
experiment: null
artifact_location: null
video: false
model: false
register_as: null
