"""Update on a fixed dataset."""

from typing import Any

import torch

from runner.settings import Count
from runner.training.replay import Replay
from runner.training.trainer import Parts, Trainer

_CHUNK_ROWS = 1 << 16


class OfflineTrainer(Trainer):
    kind = "offline"
    unit = "gradient steps"

    def __init__(self, parts: Parts, *, batch_size: Count, **settings: Any) -> None:
        super().__init__(parts, **settings)
        assert parts.buffer is not None
        for start in range(0, len(parts.buffer), _CHUNK_ROWS):
            rows = parts.buffer.rows[start : start + _CHUNK_ROWS]
            # A dataset holds the env's actions, and a policy learns on its own scale.
            actions = torch.tensor(rows["action"], device=parts.engine.device)
            rows["action"] = self.policy.action_map.inverse(actions).cpu().numpy()
            if self.policy.normalizer is not None:
                self.policy.normalizer.add(rows["obs"])
        self._replay = Replay(self, parts.buffer, batch_size)

    @property
    def step(self) -> int:
        return self.gradient_steps

    def advance(self) -> None:
        self.follow_schedules()
        self._replay.step()

    def planned_calls(self) -> tuple[int, int]:
        return 0, self.total_steps
