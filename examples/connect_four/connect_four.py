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


class OpenLines(nn.Module):
    """Describes each column by the lines of four that can still be completed in its empty cells.

    It is told which cells form a line, and learns what that is worth. All columns share weights.
    """

    def __init__(self, observation_space, hidden=48, per_column=12):
        super().__init__()
        cells_of_lines = torch.zeros(len(LINES), ROWS * COLUMNS)
        self.register_buffer("cells_of_lines", cells_of_lines.scatter(1, torch.tensor(LINES), 1))
        self.register_buffer("rows", torch.arange(ROWS)[:, None])
        self.column = nn.Sequential(
            nn.Linear(ROWS * 7, hidden), nn.ReLU(), nn.Linear(hidden, per_column), nn.Flatten()
        )

    def forward(self, obs):
        pieces = obs["observation"].float().flatten(1, 2).mT  # [batch, side, cell]
        in_line = pieces @ self.cells_of_lines.T
        is_open = in_line.flip(1) == 0  # the other side has no piece in it
        kinds = torch.cat([is_open & (in_line == count) for count in (1, 2, 3)], 1).float()
        empty = 1 - pieces.sum(1, keepdim=True)
        # Seven numbers for a cell: its open lines of each side and kind, and whether it is empty.
        cells = torch.cat([kinds @ self.cells_of_lines * empty, empty], 1)
        cells = cells.unflatten(2, (ROWS, COLUMNS))
        # Each column is turned to begin at the cell in which its next piece would land.
        landing = cells[:, -1:].sum(2, keepdim=True).long() - 1
        upwards = cells.gather(2, ((landing - self.rows) % ROWS).expand_as(cells))
        return self.column(upwards.flatten(1, 2).mT)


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
