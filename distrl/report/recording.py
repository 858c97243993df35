"""A policy's episodes as a GIF."""

from contextlib import closing
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from distrl.acting.env_factory import EnvFactory
from distrl.core.errors import InputError
from distrl.core.snapshot import Snapshot
from distrl.report.gif import Gif
from distrl.report.tracing import TracingEvaluator

_SLOWEST_DEFAULT_FPS = 25  # A walking robot decides five times a second, which is dull to watch.
_SHORTEST_FRAME_MS = 20  # Browsers slow down anything faster.
_LAST_FRAME_MS = 1000


def record(
    snapshot: Snapshot,
    factory: EnvFactory,
    episodes: int,
    seed: int,
    max_episode_steps: int,
    fps: float | None = None,
    width: int | None = None,
) -> tuple[Gif, dict[str, Any]]:
    """The GIF, at `fps` steps a second, and the scores of what it shows."""
    settings = replace(factory.settings, isolate=False)  # There is only one, and it has to be asked to draw.
    with closing(TracingEvaluator(EnvFactory(settings), 1)) as probe:
        metadata, mode = getattr(probe.tap.env, "metadata", {}), getattr(probe.tap.env, "render_mode", None)
    if mode != "rgb_array":
        if "rgb_array" not in metadata.get("render_modes", ()):
            raise InputError(
                f"{factory.name} does not render: its metadata['render_modes'] lacks 'rgb_array'. "
                "`distrl plot` shows an episode of any environment"
            )
        settings = replace(settings, kwargs=settings.kwargs | {"render_mode": "rgb_array"})
    factory = EnvFactory(settings)
    shown = metadata.get("render_envs", 1) if factory.is_batched else 1
    step_ms = 1000 / (fps or max(metadata.get("render_fps") or 0, _SLOWEST_DEFAULT_FPS))
    step_ms *= 1 if factory.is_batched else settings.action_repeat
    with closing(TracingEvaluator(factory, shown, 0, max_episode_steps)) as evaluator:
        camera = _Camera(evaluator.tap.env, factory.name, step_ms, width)
        evaluator.tap.watch = camera.shoot
        evaluator.begin(snapshot, episodes * shown, seed)
        scores = evaluator.advance()
    assert scores
    return camera.finish(), scores


class _Camera:
    def __init__(self, env: Any, name: str, step_ms: float, width: int | None) -> None:
        self._env, self._name, self._step_ms, self._width = env, name, step_ms, width
        self._gif = Gif()
        self._held: Image.Image | None = None  # Until it is known whether it is the last.
        self._owed_ms = 0.0

    def shoot(self) -> None:
        if self._held:
            self._owed_ms += self._step_ms
            if self._owed_ms >= _SHORTEST_FRAME_MS:
                milliseconds = round(self._owed_ms / 10) * 10  # A GIF counts hundredths of a second.
                self._owed_ms -= milliseconds
                self._show(self._held, milliseconds)
        try:
            frame = np.asarray(self._env.render())
        except gym.error.DependencyNotInstalled as error:
            raise InputError(f"cannot draw {self._name}: {error}") from error
        if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype != np.uint8:
            found = f"{frame.dtype} of shape {frame.shape}"
            raise InputError(f"{self._name} should render uint8 of shape (height, width, 3), not {found}")
        image = Image.fromarray(frame[..., :3].copy())
        if not self._held:
            width = self._width or image.width
            self._size = width, max(1, round(image.height * width / image.width))
        self._held = image

    def finish(self) -> Gif:
        assert self._held
        self._show(self._held, _LAST_FRAME_MS)
        return self._gif

    def _show(self, image: Image.Image, milliseconds: int) -> None:
        self._gif.add(np.asarray(image.resize(self._size, Image.Resampling.HAMMING)), milliseconds)
