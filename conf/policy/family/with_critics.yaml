defaults:
  - neural
  - _self_

policy:
  critic_lr: null
  critic_body: null
  critic_hidden_sizes: null
  critic_dropout: null
  critic_only: null
  shared_encoder: null
