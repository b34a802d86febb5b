# @package _global_
# For every Atari id: the preprocessing of Mnih et al., 2015. The v0 and v5 ids add sticky actions.
defaults:
  - /wrapper/atari
  - /wrapper/frame_stack
  - /wrapper/life_loss
  - /wrapper/reward_clip
  - _self_

env:
  kwargs:
    frameskip: 1 # wrapper.atari skips the frames
