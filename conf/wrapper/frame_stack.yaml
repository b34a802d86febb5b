_target_: gymnasium.wrappers.FrameStackObservation
stack_size: 4
