"""Keeps a policy's tensors where its optimizers and its compiled graphs expect them."""

from torch import Tensor, nn

from runner.core.errors import TrainingError
from runner.engine.trace import users_of
from runner.nets.optimizers import Optimizer, move_home
from runner.nets.target import modules_outside_targets


class WeightGuard:
    """Takes up a `.data` that was rebound, and refuses changes that no optimizer would follow."""

    def __init__(self, policy: nn.Module) -> None:
        self._policy = policy
        tensors = [*policy.named_parameters(), *policy.named_buffers()]
        self._homes = [(name, tensor, tensor.data) for name, tensor in tensors]
        self._optimized = {
            id(tensor): name for name, tensor in tensors if Optimizer.has_taken(tensor)
        }
        self._left_out = set(map(id, self._untaken()))
        self._users: dict[int, int] = {}

    def _untaken(self) -> list[Tensor]:
        """Return the parameters that ask for gradients, and that no optimizer has."""
        own = (m.parameters(recurse=False) for m in modules_outside_targets(self._policy))
        return [p for each in own for p in each if p.requires_grad and not Optimizer.has_taken(p)]

    def count_views(self) -> None:
        """Call it before the user's code first gets the policy."""
        storages = (home.untyped_storage() for _, _, home in self._homes)
        self._users = {storage.data_ptr(): users_of(storage) for storage in storages}

    def settle(self) -> None:
        """Copy rebound weights into their old memory. Refuse what no optimizer would follow."""
        moved = [each for each in self._homes if each[1].data_ptr() != each[2].data_ptr()]
        for name, _, home in moved:
            storage = home.untyped_storage()
            left = sum(other.untyped_storage() is storage for _, _, other in moved)
            if users_of(storage) + left > self._users.get(storage.data_ptr(), float("inf")):
                raise TrainingError(
                    f"{name}.data was rebound while its old values are kept elsewhere, and taking "
                    "up the new ones would overwrite those. Keep a clone() of them."
                )
        move_home([(tensor, home) for _, tensor, home in moved])
        present = set(map(id, self._policy.parameters()))
        for name in (name for key, name in self._optimized.items() if key not in present):
            raise TrainingError(
                f"{name} was replaced, and its optimizer still has the old one. Change a "
                "parameter in place, with copy_ or reset_parameters()."
            )
        if new := {id(p) for p in self._untaken()} - self._left_out:
            name = next(name for name, p in self._policy.named_parameters() if id(p) in new)
            raise TrainingError(
                f"{name} now asks for gradients, but it was frozen or absent when the optimizers "
                "were made. Leave it trainable in the constructor, and freeze it in a callback."
            )
