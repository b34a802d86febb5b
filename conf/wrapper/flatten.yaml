_target_: gymnasium.wrappers.FlattenObservation
