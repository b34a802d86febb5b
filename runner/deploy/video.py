"""Filming one episode of a saved agent, without a screen."""

import os
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from runner.core.errors import TrainingError, UsageError, import_extra, install_hint
from runner.core.files import replacing
from runner.core.noise import GlobalStreams
from runner.core.spaces import Array
from runner.deploy.evaluation import evaluation_seed
from runner.deploy.opening import tester_for
from runner.engine.graphs import Engine
from runner.envs import SyncPool
from runner.envs.statistics import Statistics
from runner.envs.wrappers.layers import Env
from runner.launch import wrapper_state
from runner.launch.environments import env_factory
from runner.launch.policies import load_policy
from runner.launch.saved import SavedRun

MOST_FRAMES = 10_000
_USUAL_FPS, _GIF_FPS = 30, 50  # viewers slow down a GIF that is any faster
# A palette for each frame, since one for the whole GIF would hold every frame in memory.
_PALETTE = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"


class _FilmIsFull(Exception):  # noqa: N818
    pass


class _Camera(gym.Wrapper[Any, Any, Any, Any]):
    """Sends each frame to ffmpeg as it comes."""

    def __init__(self, env: Env, file: Path, kind: str) -> None:
        super().__init__(env)
        self.frames = 0
        self._file, self._kind = file, kind
        self._writer: Any = None
        self._shape: tuple[int, ...] = ()

    def reset(self, **kwargs: Any) -> Any:
        outcome = self.env.reset(**kwargs)
        if not self.frames:
            self._shoot()
        return outcome

    def step(self, action: Any) -> Any:
        if self.frames == MOST_FRAMES:
            raise _FilmIsFull
        outcome = self.env.step(action)
        self._shoot()
        return outcome

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
        self.env.close()

    def _shoot(self) -> None:
        frame = self._frame()
        if self._writer is None:
            self._shape, self._writer = frame.shape, self._open(frame.shape[1::-1])
            self._writer.send(None)
        if frame.shape != self._shape:
            raise UsageError(f"The env's frames change size, from {self._shape} to {frame.shape}.")
        self._writer.send(np.ascontiguousarray(frame))
        self.frames += 1

    def _frame(self) -> Array:
        try:
            frame = np.asarray(self.env.render())
        except gym.error.DependencyNotInstalled as error:
            raise UsageError(f"The env cannot draw itself. {install_hint('video')}") from error
        except NotImplementedError:
            frame = np.asarray(None)
        if frame.ndim != 3 or frame.shape[2] != 3 or frame.dtype != np.uint8:
            raise UsageError(
                "A video needs an env whose render() returns a uint8 array of height, width and "
                "3 colours, with render_mode=rgb_array."
            )
        return frame

    def _open(self, size: tuple[int, ...]) -> Any:
        fps = self.env.metadata.get("render_fps") or _USUAL_FPS
        options: dict[str, Any] = {"macro_block_size": 2, "quality": 7}  # H.264 needs even sides
        parameters = ["-f", self._kind]
        if self._kind == "gif":
            options = {"macro_block_size": 1, "quality": None}
            options |= {"codec": "gif", "pix_fmt_out": "pal8"}
            parameters += ["-vf", f"fps={_GIF_FPS},{_PALETTE}" if fps > _GIF_FPS else _PALETTE]
        return import_extra("imageio_ffmpeg", "video", "A video").write_frames(
            str(self._file),
            size,
            fps=fps,
            ffmpeg_log_level="error",
            output_params=parameters,
            **options,
        )


def film(run: SavedRun, config: dict[str, Any], seed: int, path: Path) -> float | None:
    """Film one of the episodes that `evaluate` scores with this seed.

    Return its return, if it ends.
    """
    import_extra("imageio_ffmpeg", "video", "A video")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "egl")
    policy, seed = load_policy(run), evaluation_seed(seed)
    torch.set_num_threads(1)
    GlobalStreams.seed(seed)
    with replacing(path.absolute()) as partial:
        env = _drawing_env(config, wrapper_state.load(run).statistics)
        camera = _Camera(env, partial, path.suffix.lower().removeprefix("."))
        with closing(SyncPool(lambda: camera, seed, False, num_envs=1)) as envs:
            tester = tester_for(config, policy, envs, Engine(torch.device("cpu")))
            try:
                score = tester.test(1, seed).return_mean
            except _FilmIsFull:
                score = None
        if not partial.exists() or not partial.stat().st_size:
            raise TrainingError(f"ffmpeg could not write {path}.")
    return score


def _drawing_env(config: dict[str, Any], statistics: Statistics) -> Env:
    env = config["env"] | {"kwargs": config["env"]["kwargs"] | {"render_mode": "rgb_array"}}
    try:
        return env_factory(config | {"env": env}, statistics).for_tests()
    except UsageError as error:
        env_factory(config).for_tests().close()  # which raises any other fault
        raise UsageError(
            f"{env['id']} cannot be filmed, since it cannot be made with render_mode=rgb_array."
        ) from error
