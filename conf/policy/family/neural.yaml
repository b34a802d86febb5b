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
