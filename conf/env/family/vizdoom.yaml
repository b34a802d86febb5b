# @package _global_
# For every ViZDoom id: small grey frames, and four tics a step.
defaults:
  - /wrapper/doom_screen
  - /wrapper/resize
  - /wrapper/frame_stack
  - _self_

env:
  kwargs:
    frame_skip: 4
    screen_resolution: RES_160X120
    screen_format: GRAY8

wrapper:
  resize:
    shape: [45, 60]
