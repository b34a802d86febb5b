# XQC's recipe (Palenicek et al., 2025), in networks of a quarter of its width.
policy:
  hidden_sizes: [128, 128, 128]
  lr: lin_1e-3_to_1e-4
  optimizer_kwargs:
    betas: [0.9, 0.999]
  n_step: 3
  tau: 0.005
  initial_alpha: 0.2
  batch_norm: before
  renorm_delay: null
  weight_norm: true
  num_atoms: 51

trainer:
  total_steps: 100_000
  step_per_epoch: 10_000
  warmup_steps: 2000
  update_per_step: 3
  batch_size: 128
