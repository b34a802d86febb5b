"""What a policy holds beside its `state_dict`: rates, frozen weights and plain attributes."""

from collections.abc import Collection
from typing import Any

from torch import nn

from runner.attributes import Attributes
from runner.core.ownership import users_classes
from runner.core.spaces import children
from runner.nets.optimizers import Optimizer
from runner.nets.rate import Rate

_SPACES = ("observation_space", "action_space")


def parts_of(policy: nn.Module, prefix: str = "policy") -> dict[str, Any]:
    """Return the policy's modules, spaces and saved tensors, by their names."""
    parts: dict[str, Any] = dict(policy.named_modules(prefix=prefix))
    for name, module in list(parts.items()):
        if isinstance(module, Rate):
            parts[f"{name}.value"] = module.value
        elif isinstance(module, Optimizer):
            parts |= {f"{name}.{n}": tensor for n, tensor in enumerate(module.views())}
    return (
        parts | spaces_of(policy, prefix) | policy.state_dict(prefix=f"{prefix}.", keep_vars=True)
    )


def spaces_of(policy: nn.Module, prefix: str = "policy") -> dict[str, Any]:
    """Return its spaces and their parts. They are the env's, and a loaded agent has others."""
    found: dict[str, Any] = {}
    due = [(f"{prefix}.{name}", getattr(policy, name)) for name in _SPACES]
    for name, space in due:
        found[name] = space
        due += [(f"{name}.{key}", part) for key, part in (children(space) or {}).items()]
    return found


class PolicyState:
    """Saves and restores what a policy, or a learned reward, holds beside its `state_dict`."""

    def __init__(
        self,
        policy: nn.Module,
        saved_elsewhere: dict[str, Any] | None = None,
        prefix: str = "policy",
    ) -> None:
        self._policy = policy
        modules = dict(policy.named_modules(prefix=prefix))
        self._rates = {
            name: (rate, repr(rate.schedule))
            for name, rate in modules.items()
            if isinstance(rate, Rate)
        }
        # A user's module may have drawn constants, which a policy built for loading would not have.
        own = [name for name, module in modules.items() if any(users_classes(module))]
        known = parts_of(policy, prefix) | (saved_elsewhere or {})
        self._attributes = Attributes(modules, known, with_constants=own)

    def state_dict(self) -> dict[str, Any]:
        return {
            "rates": {
                name: (given, rate.value.item()) for name, (rate, given) in self._rates.items()
            },
            "frozen": [name for name, p in self._policy.named_parameters() if not p.requires_grad],
            "hooked": self._hooked(),
            "attributes": self._attributes.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any], new_settings: Collection[str]) -> list[str]:
        """Return, in words, what could not be restored. A new setting wins over what was saved."""
        for name, (rate, given) in self._rates.items():
            if name in state["rates"] and state["rates"][name][0] == given:
                rate.value.fill_(state["rates"][name][1])
        for name, parameter in self._policy.named_parameters():
            if name in state["frozen"]:
                parameter.requires_grad_(False)
        lost = [name for name in state["hooked"] if name not in self._hooked()]
        reasons = [f"the hook on the gradient of {name} could not be saved" for name in lost]
        return reasons + self._attributes.load_state_dict(state["attributes"], new_settings)

    def _hooked(self) -> list[str]:
        return [name for name, p in self._policy.named_parameters() if p._backward_hooks]
