defaults:
  - sac
  - _self_

policy:
  _target_: runner.policies.CrossQ
  lr: 1e-3
  optimizer_kwargs:
    betas: [0.5, 0.999]
  tau: 1
  policy_delay: 3
  batch_norm: after
  renorm_delay: 100_000
  weight_norm: false
  num_atoms: null
