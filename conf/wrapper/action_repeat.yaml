_target_: gymnasium.wrappers.RepeatAction
num_repeats: 4
