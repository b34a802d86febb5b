defaults:
  - /preset/crossq/mujoco
  - _self_

policy:
  target_entropy: -3 # half the usual, as in XQC
