"""A Unity scene as a simulator, in which every agent is a stream."""

import json
import math
import shutil
from typing import Any

import numpy as np
from gymnasium import spaces as gym_spaces

from distrl.acting.child_process import ChildProcess
from distrl.acting.env_factory import EnvFactory
from distrl.acting.simulator import Outcome
from distrl.core.errors import InputError, RunError
from distrl.core.spaces import Columns
from distrl.envs.unity import bridge

_INSTALL = "uv venv --python 3.10.12 unity && uv pip install --python unity mlagents-envs==1.1.0"


class Scene:
    """Agents decide at their own times and get a new id with each episode, for which they hold a slot."""

    is_simulator = True
    time_limit = None
    waiting: np.ndarray

    def __init__(
        self,
        factory: EnvFactory,
        instance: int,
        seed: int,
        *,
        player: str,
        python: str,
        behaviour: str | None = None,
        max_agents: int | None = None,
        graphics: bool = False,
        time_scale: float = 20.0,
        base_port: int = 5005,
    ) -> None:
        if not shutil.which(python):
            raise InputError(f"env.kwargs.python: {python} is no program. To make one: {_INSTALL}")
        if factory.settings.action_repeat > 1:
            raise InputError("env.action_repeat does not apply to Unity: set the scene's decision period")
        timeout = factory.settings.timeout_seconds
        # -I keeps this interpreter's packages, and this folder's modules, out of the other's.
        self._bridge = ChildProcess(f"the environment {player}", [python, "-I", bridge.__file__], {}, timeout)
        options = {"file_name": player, "worker_id": instance, "base_port": base_port, "seed": seed}
        options |= {"no_graphics": not graphics, "time_scale": time_scale, "timeout_wait": math.ceil(timeout)}
        try:
            behaviours = json.loads(str(self._ask(json.dumps(options).encode())["behaviours"]))
            self._behaviour = _choose_behaviour(list(behaviours), behaviour)
            described = behaviours[self._behaviour]
            self.spaces = factory.spaces(*_spaces(described))
        except BaseException:
            self.close()
            raise
        self._sensors = len(described["sensors"])
        self.count = max_agents or 2 * max(1, described["agents"])

    def reset(self, seed: int) -> Columns:
        """A player is seeded only when it starts."""
        self._slots: dict[int, int] = {}
        self._deciding = np.zeros(0, np.int64)  # Slots, in the order that Unity wants their actions.
        self._latest = self.spaces.observations.zeros(self.count)
        self._take_in(self._ask(bridge.pack(behaviour=self._behaviour)))
        return self._latest

    def restart(self, ended: np.ndarray) -> Columns:
        return {name: column[ended] for name, column in self._latest.items()}

    def step(self, actions: np.ndarray) -> Outcome:
        chosen = self.spaces.actions.to_env(actions[self._deciding])
        return self._take_in(self._ask(bridge.pack(behaviour=self._behaviour, actions=chosen)))

    def rest(self, numbers: np.ndarray) -> None:
        pass

    def get_state(self) -> None:
        return None

    def set_state(self, state: Columns) -> None:
        raise TypeError("a Unity scene cannot be restored mid-episode")

    def close(self) -> None:
        self._bridge.close()

    def _take_in(self, news: Columns) -> Outcome:
        observations = {name: column.copy() for name, column in self._latest.items()}
        steps: Columns = {"reward": np.zeros(self.count, np.float32)}
        steps |= {name: np.zeros(self.count, bool) for name in ("terminated", "truncated")}
        stepped = np.zeros(self.count, bool)
        # An agent that ends and decides at once has begun a new episode, so endings come first.
        for group, slot_of in (("ended", self._slots.pop), ("deciding", self._slots.get)):
            slots = np.array([slot_of(agent, -1) for agent in news[f"{group}.agents"].tolist()], np.int64)
            known, rows = slots >= 0, self._observations(news, group)
            for name, column in observations.items():
                column[slots[known]] = rows[name][known]
            steps["reward"][slots[known]] = news[f"{group}.reward"][known]
            stepped[slots[known]] = True
            if group == "ended":
                steps["truncated"][slots[known]] = news["interrupted"][known]
                steps["terminated"][slots[known]] = ~news["interrupted"][known]

        slots[~known] = opened = self._seat(news["deciding.agents"][~known].tolist())
        self._deciding, self.waiting = slots, np.isin(np.arange(self.count), slots)
        self._latest = {name: column.copy() for name, column in observations.items()}
        for name, column in self._latest.items():
            column[opened] = rows[name][~known]
        return Outcome(observations, steps, lambda _: {}, stepped, opened)

    def _seat(self, agents: list[int]) -> np.ndarray:
        free = sorted(set(range(self.count)) - set(self._slots.values()))
        if len(agents) > len(free):
            raise InputError(
                f"the scene has more than {self.count} agents at once: raise env.kwargs.max_agents"
            )
        self._slots.update(zip(agents, free, strict=False))
        return np.array(free[: len(agents)], np.int64)

    def _observations(self, news: Columns, group: str) -> Columns:
        sensors = [news[f"{group}.sensor{number}"] for number in range(self._sensors)]
        return self.spaces.observations.unbatch(sensors, len(news[f"{group}.agents"]))

    def _ask(self, request: bytes) -> Columns:
        self._bridge.send(request)
        reply = bridge.unpack(self._bridge.receive())
        if "error" not in reply:
            return reply
        error = str(reply["error"])
        if "ModuleNotFoundError" in error:
            raise InputError(f"env.kwargs.python lacks mlagents-envs. To get it: {_INSTALL}")
        if "Provided filename does not match" in error:
            raise InputError(f"env.kwargs.player: {error.splitlines()[-1].partition(': ')[2]}")
        raise RunError(f"the Unity scene failed:\n{error}")


def _choose_behaviour(names: list[str], wanted: str | None) -> str:
    matches = [name for name in names if wanted in (None, name, name.partition("?")[0])]
    if len(matches) != 1:
        raise InputError(
            f"env.kwargs.behaviour should name one of the scene's: {', '.join(names) or 'it has none'}"
        )
    return matches[0]


def _spaces(described: dict[str, Any]) -> tuple[gym_spaces.Space, gym_spaces.Space]:
    sensors = gym_spaces.Tuple(
        gym_spaces.Box(0, 255, shape, np.uint8) if is_camera else gym_spaces.Box(-np.inf, np.inf, shape)
        for shape, is_camera in zip(map(tuple, described["sensors"]), described["cameras"], strict=True)
    )
    if described["continuous"] and described["branches"]:
        raise InputError(
            "the behaviour has both continuous and discrete actions, and a learner takes one kind"
        )
    if described["branches"]:
        return sensors, gym_spaces.MultiDiscrete(described["branches"])
    return sensors, gym_spaces.Box(-1, 1, (described["continuous"],))
