"""The one loop: train, log, test, save, and stop."""

import contextlib
import errno
import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from runner.collect.steps import Summary
from runner.core import ranks
from runner.core.errors import TrainingError, describe_error
from runner.core.goal import RETURN
from runner.core.noise import GlobalStreams
from runner.core.ownership import users_classes
from runner.core.signals import Interrupted, Interrupts
from runner.envs import statistics
from runner.runs.checkpoints import Checkpoints
from runner.runs.folder import RunFolder
from runner.runs.metrics import MetricsLog
from runner.runs.result import Result, Status
from runner.training.best import BestKeeper
from runner.training.callbacks import Run
from runner.training.clock import SaveClock
from runner.training.divergence import check_weights
from runner.training.points import PointWriter
from runner.training.policy_watch import PolicyWatch, WatchedRun
from runner.training.progress import Progress
from runner.training.saved_agent import agent_state
from runner.training.speed import numerics
from runner.training.tester import BaseTester, metrics_of
from runner.training.trainer import Trainer
from runner.training.user_state import UserState

_QUICK_ANSWER = 0.05  # seconds between two looks at signals and at the clock, about
_FIRST_STRIDE = 16


class Loop:
    """Advances a trainer, and logs, tests and saves whenever that is due.

    `settings` are the config's `policy` and `callbacks`, and `modules` are the Python modules that
    the config names.
    """

    def __init__(
        self,
        trainer: Trainer,
        tester: BaseTester | None,
        folder: RunFolder,
        settings: dict[str, Any],
        modules: Iterable[str],
    ) -> None:
        self.trainer, self.folder, self._tester = trainer, folder, tester
        self.progress = Progress(best_metric=trainer.goal.metric)
        self.after_epoch: Callable[[], None] = lambda: None
        self.on_report: Callable[[], None] = lambda: None
        self._callbacks = trainer.parts.callbacks
        self.checkpoints = Checkpoints(folder)
        self._interrupts = Interrupts()
        self._watch = PolicyWatch(trainer)
        self._run = WatchedRun(self._watch, folder.path, trainer.policy, trainer.parts.buffer)
        self._run.envs = trainer.training_envs
        self.user_state = UserState(trainer, tester, self._run, settings, modules)
        self._stride = 1  # advances at a time
        self._repeat_on_checkpoint = False  # for the checkpoint that was loaded
        self._resumed: tuple[list[str], dict[str, str]] | None = None  # inexact reasons, numerics

    @property
    def numerics(self) -> dict[str, str]:
        return numerics(self.trainer.parts.engine)

    def train(self) -> None:
        """Train to the end, and write how the run ended to result.json.

        Ctrl-C and SIGTERM are held until the run can be saved.
        """
        with self._interrupts.held():
            self._train_and_write_result()

    def _train_and_write_result(self) -> None:
        self._open_records()
        try:
            self.checkpoints.set_aside_after(self.trainer.step)
            self._check_resume()
            self._write_result("running")
            self._train_to_the_end()
            self._finish()
        except KeyboardInterrupt:
            self._write_result("interrupted")
            raise
        except BaseException as error:
            with contextlib.suppress(OSError):  # the first error says more
                self._write_result("failed", describe_error(error))
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise TrainingError(
                    f"The disk is full. The last checkpoint is intact: free some space, and "
                    f"continue with resume={self.folder.path}."
                ) from error
            if isinstance(error, SystemExit) and not error.code:
                raise TrainingError("The run's code called sys.exit() before its end.") from error
            raise
        else:
            self._write_result("finished")
        finally:
            with contextlib.suppress(OSError):  # only lines after the last checkpoint can be lost
                self._metrics.close()

    def _open_records(self) -> None:
        trainer, progress, folder = self.trainer, self.progress, self.folder
        self._metrics = file = MetricsLog(folder.metrics_file, progress.metrics_bytes)
        self._best = BestKeeper(trainer.goal, progress, self.checkpoints)
        is_tracked = folder.exists() and bool(folder.about()["trackers"])
        self._clock = SaveClock(trainer.step, is_tracked=is_tracked)
        self._points = PointWriter(file, trainer, progress, self._run, self._clock.note_point)

    def _train_to_the_end(self) -> None:
        """Log, test and save if the step calls for it, and otherwise train."""
        trainer, progress = self.trainer, self.progress
        if self._repeat_on_checkpoint:
            self._callbacks.call("on_checkpoint", self._hook_view(), self.checkpoints.files()[-1])
        while True:
            signal_number = self._sync_stops()
            step, last_test, over = trainer.step, progress.tested_step, self._is_over()
            epoch_over = last_test is None or step >= _next_after(last_test, trainer.step_per_epoch)
            test_due = epoch_over or (over and last_test != step)  # a run also ends with a test
            if test_due or step >= _next_after(progress.logged_step, trainer.step_per_log):
                self._best.note(self._points.write_training())
            goes_on = not signal_number and (test_due or not over)
            if goes_on and ranks.largest(self._clock.is_due(step, before_test=test_due))[0]:
                self._save_interim()
            if test_due and not signal_number:
                self._end_epoch(is_early=not epoch_over)
            elif over and not test_due:
                return
            elif signal_number:  # a test that is due waits for the resume
                self._save(ends_epoch=False)
                raise Interrupted(signal_number)
            else:
                self._train_until_due()

    def _finish(self) -> None:
        self._best.adopt_file()
        if self._points.write_for_callbacks():  # the last on_checkpoint has called run.log
            self._write_checkpoint(hooks_due=False)

    def _sync_stops(self) -> int:
        """Share a signal or a callback's stop among the ranks, and return the signal's number."""
        signalled, stopped = ranks.largest(self._interrupts.pending, self.progress.stopped)
        self.progress.stopped = bool(stopped)
        return signalled

    def _is_over(self) -> bool:
        trainer, progress = self.trainer, self.progress
        enough, highest = trainer.stop_return, progress.highest_return
        reached = enough is not None and highest is not None and highest >= enough
        return trainer.step >= trainer.total_steps or progress.stopped or reached

    def _train_until_due(self) -> None:
        """Train until a log point, an epoch's end, a save or a stop is due: the hot loop."""
        trainer, interrupts, progress = self.trainer, self._interrupts, self.progress
        periods = trainer.step_per_epoch, trainer.step_per_log
        until = min(trainer.total_steps, *(_next_after(trainer.step, period) for period in periods))
        before_collect = self._callbacks["before_collect"] if trainer.kind != "offline" else []
        stop_hooks = self._callbacks["should_stop"]
        began = before = now = time.perf_counter()
        one_rank, deadline = ranks.size() == 1, self._clock.deadline
        # Hooks, other ranks and a user's own trainer expect a turn after each advance.
        has_turns = before_collect or stop_hooks or not one_rank or any(users_classes(trainer))
        while trainer.step < until:
            if before_collect:
                for hook in before_collect:
                    hook(self._hook_view())
                self._callbacks.after_hooks()
            advances = trainer.advance_many(1 if has_turns else self._stride, until)
            if stop_hooks:
                self._ask_to_stop(stop_hooks)
            before, now = now, time.perf_counter()
            self._stride = _next_stride(advances, now - before)
            # Another advance like this one would pass the deadline.
            leaves = interrupts.pending or progress.stopped or 2 * now - before > deadline
            if leaves if one_rank else ranks.largest(leaves)[0]:
                break
        self._clock.advance_seconds = now - before
        progress.train_seconds += now - began

    def _ask_to_stop(self, stop_hooks: list[Callable[[Run], bool]]) -> None:
        for hook in stop_hooks:
            self.progress.stopped |= bool(hook(self._hook_view()))
        self._callbacks.after_hooks()

    def _hook_view(self) -> Run:
        """Return the Run that hooks are given, with its counts brought up to date."""
        run, trainer = self._run, self.trainer
        run.epoch = trainer.step // trainer.step_per_epoch
        run.env_step, run.gradient_step = trainer.env_steps, trainer.gradient_steps
        run._best_score = self.progress.best_score
        return run

    def _end_epoch(self, *, is_early: bool) -> None:
        """Test and save. `is_early` says that the run is over before the epoch's end."""
        trainer, progress = self.trainer, self.progress
        check_weights(trainer.policy, trainer.step)
        if not trainer.episode_per_test:
            self._best.judge(trainer.step, None, self._run._logged)
        else:
            if progress.announced_step != trainer.step:
                progress.announced_step = trainer.step
                self._callbacks.call("before_test", self._hook_view())
            self.user_state.begin_test()
            with self._clock.testing():
                test = ranks.gather(self._test())[0]
            if test is None:
                return  # the resumed run tests again
            self.user_state.end_test()
            if test.episodes:
                self._record_test(test)
            self._ask_to_stop(self._callbacks["should_stop"])
            self._points.write_for_callbacks()
        progress.tested_step, progress.ended_early = trainer.step, is_early
        judged = self._run._logged.get(name := trainer.goal.metric)
        self._save(ends_epoch=True)
        if self._run._logged.get(name) is not judged:  # it would be taken for the next agent's
            raise TrainingError(
                f"trainer.best_metric={name} is logged in on_checkpoint, when the best has been "
                "chosen already. Log it in after_test."
            )
        self.after_epoch()

    def _test(self) -> Summary | None:
        """Run a test. Return None if it was interrupted, and on the ranks that do not test."""
        episodes, seed = self.trainer.episode_per_test, self.trainer.parts.seed
        with contextlib.suppress(Interrupted):
            if tester := self._tester:
                play = tester.test if self.trainer.step else tester.test_before_training
                return play(episodes, seed, self._interrupts.check)
        return None

    def _record_test(self, test: Summary) -> None:
        progress, metrics = self.progress, self._best.without_partial_score(metrics_of(test), test)
        self._points.write(metrics)
        self._best.note(metrics)
        progress.test_returns, progress.test_lengths = test.returns, test.lengths
        self._callbacks.call("after_test", self._hook_view(), test)
        if self._best.judge(self.trainer.step, metrics[RETURN], self._run._logged):
            self._callbacks.call("on_best", self._hook_view(), metrics[RETURN])

    def _save(self, *, ends_epoch: bool) -> None:
        """Write a checkpoint, and the best agent's file if this is the best.

        An uninterrupted run has no checkpoint at a signal, so what on_checkpoint does after such
        a one is not kept.
        """
        with self._clock.saving(self.trainer.step):
            self._check_before_saving()
            agent = self._agent()
            path = self._write_checkpoint(hooks_due=ends_epoch, agent=agent)
        if self.progress.best_step == self.trainer.step:
            self._best.write_file(lambda: agent)
        self._write_result("running")
        self._callbacks.call("on_checkpoint", self._hook_view(), path)

    def _save_interim(self) -> None:
        """Write a checkpoint by the clock. No hook hears of it, or results would follow timing."""
        with self._clock.saving(self.trainer.step):
            self._check_before_saving()
            self._write_checkpoint(hooks_due=False, interim=True)
        self._write_result("running")

    def _check_before_saving(self) -> None:
        self._watch.weights.settle()  # a callback may have rebound some
        for model in (*self.trainer.parts.rewards.values(), self.trainer.policy):
            check_weights(model, self.trainer.step)
        self.trainer.parts.engine.verify()

    def _write_checkpoint(
        self, *, hooks_due: bool, interim: bool = False, agent: dict[str, Any] | None = None
    ) -> Path:
        trainer, state = self.trainer, self._state_dict(agent or self._agent())
        state["hooks_due"] = hooks_due
        state["progress"]["metrics_bytes"] = size = self._metrics.sync()
        path = self.checkpoints.save(trainer.step, state, trainer.keep_checkpoints, interim=interim)
        self.progress.metrics_bytes = size
        return path

    def _agent(self) -> dict[str, Any]:
        """Return what `runner.load` needs of a checkpoint."""
        state = self.user_state.policy.state_dict()
        return agent_state(self.trainer, self._tester) | {"state": state}

    def _write_result(self, status: Status, error: str | None = None) -> None:
        """Write result.json, and tell the trackers."""
        trainer, progress = self.trainer, self.progress
        counts = {n: getattr(trainer, n) for n in ("env_steps", "gradient_steps", "episodes")}
        outcome = {"status": status, "engine": trainer.parts.engine.mode, "error": error}
        result = Result.from_json(self.folder.path, asdict(progress) | counts | outcome)
        self.folder.write_result(result, progress.metrics_bytes)
        self.on_report()

    def _state_dict(self, agent: dict[str, Any]) -> dict[str, Any]:
        trainer = self.trainer.state_dict()
        agent["wrappers"] = statistics.for_agent(trainer)  # in place, so that best.npz has it too
        return {
            "step": self.trainer.step,
            "agent": agent,
            "trainer": trainer,
            "callbacks": self._callbacks.state_dict(),
            "logged": self._run._logged,
            "progress": asdict(self.progress),
            "global_streams": GlobalStreams.state_dict(),
            "arithmetic": self.numerics,  # these two keys are part of the stored format
            "surroundings": self.user_state.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any], inexact_reasons: Sequence[str] = ()) -> None:
        self.trainer.policy.load_state_dict(state["agent"]["weights"])
        self.trainer.load_state_dict(state["trainer"])
        self._callbacks.load_state_dict(state["callbacks"])
        self._run._logged = state["logged"]
        self.progress = Progress(**state["progress"])
        reasons = self.user_state.load_state_dict(state, ended_early=self.progress.ended_early)
        GlobalStreams.load_state_dict(state["global_streams"])  # last: restoring an env may draw
        reasons = [*inexact_reasons, *reasons, *self.trainer.inexact_reasons]
        self._resumed = reasons, state["arithmetic"]
        is_done = self._is_over() and self.folder.report()["status"] == "finished"
        self._repeat_on_checkpoint = state.get("hooks_due", False) and not is_done

    def _check_resume(self) -> None:
        """After a resume, record why it is inexact, if it is, and repair the best agent's file."""
        if self._resumed is None:
            return
        (reasons, before), now = self._resumed, self.numerics
        reasons += [
            f"the {name} was {old}, and is now {now[name]}"
            for name, old in before.items()
            if now.get(name, old) != old
        ]
        if lost := self.trainer.lost_envs:
            reasons.append(
                f"env {', '.join(map(str, lost))} could not be restored, so any open episode was "
                "closed as truncated (an env with state_dict and load_state_dict can be)"
            )
        if self._is_over() and self.progress.tested_step == self.trainer.step:
            reasons.clear()  # no training remains, so nothing can differ
        if self._metrics.was_cut:
            reasons.append("metrics.jsonl was cut off, so the curves have a gap")
            self.progress.metrics_bytes = self._metrics.sync()
        self.progress.mark_inexact(itertools.chain(*ranks.gather(reasons)))
        self._best.repair_file(self.trainer.step)


def _next_stride(advances: int, seconds: float) -> int:
    """Return how many advances to allow at once, after so many took so long."""
    most = max(_FIRST_STRIDE, 4 * advances)
    return (
        most
        if seconds * most <= _QUICK_ANSWER * advances
        else max(1, int(_QUICK_ANSWER * advances / seconds))
    )


def _next_after(step: int, period: int) -> int:
    """Return the first multiple of `period` after `step`."""
    return (step // period + 1) * period
