policy:
  hidden_sizes: [256, 256]
  activation: relu
  layer_norm: false
  encoder: null
  normalize_obs: false
  lr: 3e-4
  optimizer: adam
  optimizer_kwargs: {}
  max_grad_norm: null
  # docs/networks.md says what null means for each of these.
  body: null
  dropout: null
  encoder_lr: null
  memory: null
  memory_size: null
  memory_inputs: null
  sequence_length: null
  burn_in: null
