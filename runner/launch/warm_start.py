"""`init_from`: a new run that starts from another's networks."""

import logging

import torch

from runner.core.errors import UsageError
from runner.core.spaces.masks import UNMASKED
from runner.launch.policies import load_policy
from runner.launch.saved import SavedRun
from runner.nets.optimizers import Optimizer
from runner.nets.target import Target
from runner.policies import Policy
from runner.policies.groups import members_of

log = logging.getLogger(__name__)


def _parts(policy: Policy) -> dict[str, dict[str, torch.Tensor]]:
    """The state of each network, by its name. Optimizers start afresh, and targets are copied."""
    left_out = tuple(
        f"{name}."
        for name, module in policy.named_modules(remove_duplicate=False)
        if isinstance(module, Optimizer | Target)
    )
    parts: dict[str, dict[str, torch.Tensor]] = {}
    for key, tensor in policy.state_dict().items():
        if not key.startswith(left_out):
            parts.setdefault(key.partition(".")[0], {})[key] = tensor
    return parts


def init_from(policy: Policy, run: str) -> str:
    """Copy another run's best networks into the policy, and return that run's full path."""
    saved = SavedRun.find(run)
    source = load_policy(saved)
    spaces = source.observation_space, source.action_space
    if spaces != (policy.observation_space, policy.action_space):
        raise UsageError(f"init_from={run} was trained on other spaces: {spaces}.")
    sources = members_of(source)
    for group, member in members_of(policy).items():
        _copy_networks(member, sources[group], run)
    return str(saved.checkpoint or saved.folder.path)


def _copy_networks(policy: Policy, source: Policy, run: str) -> None:
    ours, theirs = _parts(policy), _parts(source)
    if ("normalizer" in ours) != ("normalizer" in theirs):
        setting = str("normalizer" in theirs).lower()
        raise UsageError(f"The networks of init_from={run} need policy.normalize_obs={setting}.")
    shared = [name for name in ours if name in theirs]
    if not set(shared) - {"normalizer"}:
        raise UsageError(
            f"init_from={run} has {', '.join(theirs) or 'no weights'}, and this policy has "
            f"{', '.join(ours)}. Choose a policy of the same family."
        )
    if (wiring := _wiring(source)) != _wiring(policy):
        has = " and ".join(f"policy.{k}={v}" for k, v in wiring.items())
        raise UsageError(
            f"The networks of init_from={run} have other inputs. It has "
            f"{has or 'neither policy.memory nor policy.critic_only'}."
        )
    for name in reversed(shared):  # where two are one here, as under shared_trunk, the actor wins
        if _layout(policy, name, ours) != _layout(source, name, theirs):
            raise UsageError(
                f"In init_from={run}, `{name}` is built differently. Use a policy of the same "
                "family, with that run's hidden_sizes, activation, body, encoder, memory, "
                "exploration, layer or batch norm, and number of critics."
            )
        policy.load_state_dict(theirs[name], strict=False)
    for module in policy.modules():
        if isinstance(module, Target):
            module.follow(torch.ones(()))
    new = [name for name in ours if name not in theirs]
    log.info(f"Took {', '.join(shared)} from {run}." + (f" New: {', '.join(new)}." if new else ""))


def _wiring(policy: Policy) -> dict[str, str]:
    """The settings that decide what a network's inputs mean, which their shapes may not show."""
    hidden = [".".join(key for key in path if key != UNMASKED) for path in policy._critic_only]
    wiring = {"critic_only": f"[{','.join(hidden)}]"} if hidden else {}
    if policy._recurrence:
        wiring["memory_inputs"] = f"[{','.join(policy._recurrence.inputs)}]"
    return wiring


def _layout(policy: Policy, name: str, parts: dict[str, dict[str, torch.Tensor]]) -> object:
    """The shapes, and the kinds of layer: weights mean something else under another activation."""
    part = getattr(policy, name)
    layers = part.modules() if isinstance(part, torch.nn.Module) else ()
    kinds = [type(layer) for layer in layers if not list(layer.children())]
    kinds = [kind for kind in kinds if kind is not torch.nn.Dropout]
    return kinds, {key: tensor.shape for key, tensor in parts[name].items()}
