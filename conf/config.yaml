# docs/configuration.md explains every key.
defaults:
  - _self_
  - env: none
  - wrapper: []
  - collector: sync
  - buffer: uniform
  - trainer: offpolicy # before the policy, so that a policy's file can choose another
  - policy: none
  - reward: []
  - tracker: [mlflow]
  - optional preset: ${policy}/${env}
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
device: auto
dataset: null
columns: null
init_from: null
callbacks: null

env:
  id: null
  kwargs: {}
  max_episode_steps: null
  restore: true
  action_mask: auto
  max_sequence_length: 64

# For envs with several agents. docs/games.md explains these.
opponent: null
test_opponent: null
agents:
  groups: null
  identity: false
  sides: null
  pool_size: 10
  pool_period: null
  test_opening: 0

engine:
  mode: auto
  threads: null
  dump: false

hydra:
  output_subdir: null
  job:
    name: runner
  run:
    dir: outputs/${folder_name:${env.id}}/${folder_name:${hydra.runtime.choices.policy}}/${now:%Y%m%d-%H%M%S}-${unique:}
  sweep:
    dir: outputs/sweeps/${now:%Y%m%d-%H%M%S}-${unique:}
    subdir: ${hydra.job.num}
  callbacks:
    sweep:
      _target_: runner.config.sweeps.SweepWatcher
