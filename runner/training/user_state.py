"""All that a run's future depends on beside its trainer, and whether a resume has it back."""

from collections.abc import Iterable
from typing import Any

from runner.attributes import Attributes, has_own_state
from runner.attributes.modules import UserModules
from runner.core.ownership import is_users, users_classes
from runner.nets.rate import Rate
from runner.training.callbacks import Run
from runner.training.policy_state import PolicyState, parts_of, spaces_of
from runner.training.tester import BaseTester
from runner.training.trainer import Trainer


class UserState:
    """The policy's attributes, the test envs, the callbacks' attributes and the user's modules.

    `settings` has the config's sections `policy` and `callbacks`, and `modules` are those it names.
    """

    def __init__(
        self,
        trainer: Trainer,
        tester: BaseTester | None,
        run: Run,
        settings: dict[str, Any],
        modules: Iterable[str],
    ) -> None:
        self._trainer, self._tester, self._settings = trainer, tester, settings
        self._samplers = samplers = {
            f"sampler{suffix}": sampler
            for suffix, learner in trainer.learners.items()
            if (sampler := getattr(learner, "sampler", None))
        }
        self.policy = PolicyState(trainer.policy, samplers)
        self._spaces = Attributes(spaces_of(trainer.policy))  # each has a generator
        callbacks = {f"callbacks.{n}": each for n, each in trainer.parts.callbacks.items()}
        known = parts_of(trainer.policy) | callbacks | {"run": run, "buffer": run.buffer}
        known |= {"run.envs": run.envs} if run.envs else {}
        for name, reward in trainer.parts.rewards.items():
            known = parts_of(reward, f"reward.{name}") | known
        self._callbacks = {
            name: Attributes({name: each}, known, trusted=[name] * has_own_state(each))
            for name, each in callbacks.items()
        }
        # A sampler of the user's may keep counts or tables of its own.
        self._sampler = Attributes({})
        if own := {name: each for name, each in samplers.items() if any(users_classes(each))}:
            known |= own | {f"{name}.sample": each.sample for name, each in own.items()}
            if len(own) > 1:
                known |= {f"{name}.buffer": each.buffer for name, each in own.items()}
            self._sampler = Attributes(own, known)
        pools = {"env": trainer.parts.envs, "test env": tester and tester.envs}
        self._layers = {
            f"{role} {name}": layer
            for role, pool in pools.items()
            for name, layer in (pool.local_layers() if pool else {}).items()
        }
        known |= self._layers
        roots = {kind.__module__ for each in known.values() for kind in users_classes(each)}
        self._roots = roots | set(modules)
        self._modules = UserModules(self._roots, known)
        self._modules_before_test: dict[str, Any] | None = None

    def begin_test(self) -> None:
        """Keep what the test does out of checkpoints until `end_test`: a resume repeats it."""
        self._modules_before_test = self._modules.state_dict()

    def end_test(self) -> None:
        """Let checkpoints hold what the finished test has left."""
        self._modules_before_test = None
        if self._tester:
            self._tester.note_state()

    def state_dict(self) -> dict[str, Any]:
        return {
            "settings": self._settings,
            "total_steps": self._trainer.total_steps,
            "spaces": self._spaces.state_dict(),
            "callbacks": {name: each.state_dict() for name, each in self._callbacks.items()},
            "sampler": self._sampler.state_dict(),
            "tester": self._tester and self._tester.state_dict(),
            "modules": self._modules_before_test or self._modules.state_dict(),
            "nondeterministic": sorted(self._trainer.parts.nondeterministic),
        }

    def load_state_dict(self, checkpoint: dict[str, Any], *, ended_early: bool) -> list[str]:
        """Return each reason why the run may differ from one that was never interrupted."""
        if (state := checkpoint.get("surroundings")) is None:
            return self._without_record()
        old, new = state["settings"], self._settings
        reasons = self.policy.load_state_dict(
            checkpoint["agent"]["state"], _changed(old["policy"], new["policy"])
        )
        reasons += self._spaces.load_state_dict(state["spaces"])
        for name in old["callbacks"].keys() & new["callbacks"].keys():
            changed = _changed(old["callbacks"][name], new["callbacks"][name])
            if "_target_" not in changed:
                key = f"callbacks.{name}"
                reasons += self._callbacks[key].load_state_dict(state["callbacks"][key], changed)
        if "sampler" in state:
            reasons += self._sampler.load_state_dict(state["sampler"])
        if self._tester and state["tester"]:
            reasons += self._tester.load_state_dict(state["tester"])
        reasons += self._modules.load_state_dict(state["modules"])
        reasons += [f"{name} has no deterministic kernel" for name in state["nondeterministic"]]
        return reasons + self._of_new_budget(state["total_steps"], ended_early=ended_early)

    def _without_record(self) -> list[str]:
        wrapped = any(module.startswith("gymnasium.wrappers") for module in self._roots)
        if self._callbacks or wrapped or any(map(is_users, self._roots)):
            return ["its checkpoint is from a version that did not save all of the user's state"]
        return []

    def _of_new_budget(self, old: int, *, ended_early: bool) -> list[str]:
        """Return why the steps so far are not those of a run that had this budget all along."""
        trainer = self._trainer
        if old == trainer.total_steps or not trainer.step:
            return []
        rates = {n: m.schedule for n, m in trainer.policy.named_modules() if isinstance(m, Rate)}
        rates |= {name: rate.schedule for name, rate in trainer.moving_rates.rates.items()}
        buffers = [each.buffer for each in self._samplers.values()]
        buffer = trainer.parts.buffer if len(buffers) < 2 else buffers[0]
        schedules = rates | {"beta": getattr(buffer, "beta_schedule", None)}
        schedules |= {f"env.curriculum.{n}": each for n, each in trainer.parts.curriculum.items()}
        reasons = [
            f"the schedule of {name} stretches with the new budget"
            for name, each in schedules.items()
            if each and each.span_is_share and not each.constant
        ]
        if trainer.step >= old and trainer.has_cut_a_collect():
            reasons.append(f"the last collect was cut short at step {trainer.step:,}")
        elif ended_early:
            reasons.append(f"the first ending added a test and a checkpoint at {trainer.step:,}")
        return reasons


def _changed(old: dict[str, Any], new: dict[str, Any]) -> set[str]:
    """Return the names of the settings that differ, those of nested sections too."""
    names = set()
    for name in old.keys() | new.keys():
        if old.get(name) != new.get(name):
            nested = isinstance(old.get(name), dict) and isinstance(new.get(name), dict)
            names |= _changed(old[name], new[name]) - {"_target_"} if nested else {name}
    return names
