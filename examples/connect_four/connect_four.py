"""For connect four: an encoder of its board, and a search to test against."""

import itertools

import numpy as np
import torch
from torch import nn

ROWS, COLUMNS = 6, 7
_CELLS = np.arange(ROWS * COLUMNS).reshape(ROWS, COLUMNS)
# Each way to have four in a row, as the numbers of its cells.
LINES = np.array(
    [
        [_CELLS[row + n * down, column + n * right] for n in range(4)]
        for row, column in itertools.product(range(ROWS), range(COLUMNS))
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
        if row + 3 * down < ROWS and 0 <= column + 3 * right < COLUMNS
    ]
)
_WIN = 10_000
_WORTH = np.array([0, 1, 4, 16, _WIN])  # of a line that is still open, by the pieces in it


class Board(nn.Module):
    """Finds patterns in each window of 4 by 4, and sums up those around each cell.

    A third plane, of ones, tells an empty cell from the padding.
    """

    def __init__(self, observation_space, patterns=48, per_cell=4):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, patterns, 4, padding=2),
            nn.ReLU(),
            nn.Conv2d(patterns, per_cell, 4, padding=1),
            nn.Flatten(),
        )

    def forward(self, obs):
        planes = obs["observation"].float().movedim(-1, 1)
        return self.layers(torch.cat([planes, torch.ones_like(planes[:, :1])], 1))


def search(observation, info, depth=2, counts_lines=False):
    """Minimax over so many moves, of either side. Ties are broken at random.

    At depth 2 it takes a win, and gives none away if it can help it. With `counts_lines`, it
    also prefers boards on which it has more pieces in open lines.
    """
    planes = observation["observation"].reshape(-1, 2)
    board = planes[:, 0] - planes[:, 1]
    scores = {
        column: _score_of_move(board, column, depth, counts_lines)
        for column in np.flatnonzero(observation["action_mask"]).tolist()
    }
    best = max(scores.values())
    return int(np.random.choice([column for column in scores if scores[column] == best]))


def _score_of_move(board, column, depth, counts_lines):
    """Return what the move is worth to the side whose pieces are 1."""
    after = board.copy()
    after[column + COLUMNS * np.flatnonzero(board[column::COLUMNS] == 0)[-1]] = 1
    lines = after[LINES]
    if (lines.sum(1) == 4).any():
        return _WIN * depth
    replies = np.flatnonzero(after[:COLUMNS] == 0)
    if depth > 1 and len(replies):
        return -max(_score_of_move(-after, reply, depth - 1, counts_lines) for reply in replies)
    if not counts_lines:
        return 0
    own, other = (lines == 1).sum(1), (lines == -1).sum(1)
    return int(_WORTH[own[other == 0]].sum() - _WORTH[other[own == 0]].sum())
