"""The part of a checkpoint that `runner.load` and an export need."""

from typing import Any

from runner.core.spaces import Array
from runner.core.spaces.description import describe
from runner.core.spaces.roster import Roster, roster_of
from runner.training.tester import BaseTester
from runner.training.trainer import Trainer

_OBSERVATION_BYTES = 1 << 18  # saved with an agent, for its export to be checked on


def agent_state(trainer: Trainer, tester: BaseTester | None) -> dict[str, Any]:
    """Return the policy's weights and spaces, and some real observations."""
    policy, envs = trainer.policy, tester.envs if tester else trainer.parts.envs
    seen = tester.observations if tester else trainer.observations()
    seen = seen[:: 1 + seen.nbytes // _OBSERVATION_BYTES]
    roster = envs and roster_of(envs.observation_space)
    return {
        "weights": policy.state_dict(),
        "observation_space": describe(policy.observation_space),
        "action_space": describe(policy.action_space),
    } | ({"kinds": _by_kind(roster, seen)} if roster else {"observations": seen})


def _by_kind(roster: Roster, seen: Array) -> list[dict[str, Any]]:
    """Return what each kind of a game's agents observes itself, without a policy's additions."""
    turns = roster.turns(seen)
    return [
        {
            "agents": [roster.names[agent] for agent in agents],
            "observation_space": describe(roster.observation_spaces[agents[0]]),
            "observations": turns["obs"][str(kind)][turns["acts"][:, agents]],
        }
        for kind, agents in enumerate(roster.kinds)
    ]
