_target_: gymnasium.wrappers.AtariPreprocessing
noop_max: 30
frame_skip: 4
screen_size: 84
grayscale_obs: true
