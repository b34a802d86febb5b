"""`init_from`: a new run that starts from another's networks."""

import logging

import torch

from runner.core.errors import UsageError
from runner.launch.policies import load_policy
from runner.launch.saved import SavedRun
from runner.nets.optimizers import Optimizer
from runner.nets.target import Target
from runner.policies import Policy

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
    for name in shared:
        if _layout(policy, name, ours) != _layout(source, name, theirs):
            raise UsageError(
                f"The {name} of init_from={run} is built differently. Use its policy.hidden_sizes "
                "and policy.activation, and a policy of the same family."
            )
        policy.load_state_dict(theirs[name], strict=False)
    for module in policy.modules():
        if isinstance(module, Target):
            module.follow(torch.ones(()))
    new = [name for name in ours if name not in theirs]
    log.info(f"Took {', '.join(shared)} from {run}." + (f" New: {', '.join(new)}." if new else ""))
    return str(saved.checkpoint or saved.folder.path)


def _layout(policy: Policy, name: str, parts: dict[str, dict[str, torch.Tensor]]) -> object:
    """The shapes, and the kinds of layer: weights mean something else under another activation."""
    part = getattr(policy, name)
    layers = part.modules() if isinstance(part, torch.nn.Module) else ()
    kinds = [type(layer) for layer in layers if not list(layer.children())]
    return kinds, {key: tensor.shape for key, tensor in parts[name].items()}
