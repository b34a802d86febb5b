defaults:
  - /preset/crossq/mujoco
  - _self_

policy:
  target_entropy: -1.5 # half the usual, as in XQC
