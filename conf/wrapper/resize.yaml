_target_: gymnasium.wrappers.ResizeObservation
shape: [84, 84]
