"""Several policies as one, for a game whose agents learn in groups."""

from collections.abc import Mapping

from gymnasium import spaces
from torch import nn

from runner.policies.base import Policy, Space


class GroupPolicies(Policy):
    """Holds a policy for each group, so that they are saved, checked and compiled together.

    A group's name indexes its policy. Its spaces are Dicts of theirs, and it does not act itself.
    """

    def __init__(self, members: Mapping[str, Policy]) -> None:
        nn.Module.__init__(self)
        self._names = list(members)
        # A group may have a name that no attribute of a module can have.
        self.groups = nn.ModuleList(members.values())
        self.observation_space = joint_space({n: p.observation_space for n, p in members.items()})
        self.action_space = joint_space({n: p.action_space for n, p in members.items()})
        self._recurrence = next(iter(members.values()))._recurrence  # for its settings

    def __getitem__(self, name: str) -> Policy:
        return members_of(self)[name]


def joint_space(of_groups: Mapping[str, Space]) -> Space:
    """Return the space of the policy for these groups: Dicts, or with one group its own."""
    return spaces.Dict(dict(of_groups)) if len(of_groups) > 1 else next(iter(of_groups.values()))


def members_of(policy: Policy) -> dict[str, Policy]:
    """Return the groups' policies by their names, and a single policy under no name."""
    if not isinstance(policy, GroupPolicies):
        return {"": policy}
    return dict(zip(policy._names, policy.groups, strict=True))  # type: ignore[arg-type]
