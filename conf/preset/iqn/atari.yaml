defaults:
  - /preset/dqn/atari
