"""A built-in task as an ordinary Gymnasium environment."""

from typing import Any, ClassVar

import gymnasium
import numpy as np

from distrl.envs.batch import RENDER_MODES, Batch


class SingleEnv(gymnasium.Env):
    """A batch of one, with the batch axis taken off. Each task names its `batch_class` in a subclass."""

    batch_class: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "batch_class"):
            cls.metadata = {
                "render_modes": RENDER_MODES,
                "render_fps": cls.batch_class.metadata["render_fps"],
            }

    def __init__(self, **options: Any) -> None:
        self.batch: Batch = self.batch_class(num_envs=1, **options)
        self.observation_space = self.batch.single_observation_space
        self.action_space = self.batch.single_action_space
        self.render_mode = self.batch.render_mode

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        observations, info = self.batch.reset(seed=seed)
        return _first(observations), _first(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, rewards, terminated, truncated, info = self.batch.step(np.asarray(action)[None])
        return _first(observations), _first(rewards), _first(terminated), _first(truncated), _first(info)

    def render(self) -> Any:
        return self.batch.picture(0)


def _first(batched: Any) -> Any:
    """The first environment's share of an array or a dict of arrays, with scalars as Python's own."""
    if isinstance(batched, dict):
        return {name: _first(value) for name, value in batched.items() if not name.startswith("_")}
    return batched.item(0) if batched.ndim == 1 else batched[0]
