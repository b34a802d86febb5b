id: maze:Maze-v0
kwargs:
  rows:
    - "...."
    - ".##."
    - ".#G."
