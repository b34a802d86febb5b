_target_: runner.config.sweeps.study.Study
n_trials: 30
n_jobs: null
n_startup_trials: 10
prune_after: 0.3
seed: 0
params: {}
