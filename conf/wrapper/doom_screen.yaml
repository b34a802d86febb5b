_target_: runner.envs.DoomScreen
