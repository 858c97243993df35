"""Environments and policies for the commands that show and export."""

from typing import ClassVar

import numpy as np
from toys import Aim, Counting

from distrl.acting.env_factory import EnvFactory
from distrl.acting.simulator import make_simulator
from distrl.core.snapshot import Snapshot
from distrl.runtime.config.loading import load_config

# A run that takes a fraction of a second, and needs no torch.
QUICK = {"agent.name": "sarsa", "env.id": "toys:Aim", "collect.envs": 4, "stop.steps": 400, "runner": "local"}


class Lamp(Counting):
    """Its picture is black, but for a square that moves with the step and changes colour."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 100}

    def __init__(self, length=5, render_mode=None):
        super().__init__(length)
        self.render_mode = render_mode

    def render(self):
        return lamp_frame(int(self.state[2])) if self.render_mode == "rgb_array" else None


def lamp_frame(step):
    frame = np.zeros((20, 60, 3), np.uint8)
    frame[5:15, step : step + 10] = 255, 10 * step, 7
    return frame


def lit_lamp():
    return Lamp(render_mode="rgb_array")


class Named(Aim):
    def __init__(self, name=""):
        super().__init__()


def untrained_policy(path, env_id, **env_kwargs):
    """Saves a policy with random weights."""
    config = load_config("ddpg", {"env.id": env_id, "env.kwargs": env_kwargs, "agent.network.hidden": [8]})
    spaces = make_simulator(EnvFactory(config.env), 1).spaces
    origin = {"env": {"id": env_id, "kwargs": env_kwargs}}
    model = config.agent.build(spaces, 0, "cpu").model()
    model.weights["output.bias"][:] = 0.5  # So that it goes somewhere.
    Snapshot(spaces, model, origin=origin).save(path)
    return path
