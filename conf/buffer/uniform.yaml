_target_: runner.data.Buffer
size: 1_000_000
load: null
