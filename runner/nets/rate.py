"""A number that a graph reads as an input."""

import torch
from torch import Tensor, nn

from runner.core.schedules import Schedule


class Rate(nn.Module):
    """A constant or a schedule. It is held in a tensor, so a new value needs no new graph."""

    value: Tensor

    def __init__(self, schedule: Schedule | float | str) -> None:
        super().__init__()
        self.schedule = Schedule.parse(schedule)
        self.register_buffer("value", torch.tensor(self.schedule.start), persistent=False)
