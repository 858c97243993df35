import gymnasium
import numpy as np
import pytest

import distrl.envs  # noqa: F401 (registers the tasks)


@pytest.fixture
def make():
    """Builds a batch of a task and resets it."""

    def make(task, num_envs=1, seed=0, **options):
        batch = gymnasium.make_vec(f"distrl/{task}-v0", num_envs, **options)
        batch.reset(seed=seed)
        return batch

    return make


@pytest.fixture
def arrange():
    """Overwrites parts of a batch's state, as in `arrange(batch, robot={"x": 0})`."""

    def arrange(batch, **parts):
        state = batch.get_state()
        for part, fields in parts.items():
            if isinstance(fields, dict):
                for field, value in fields.items():
                    state[f"{part}.{field}"][...] = value
            else:
                state[part][...] = fields
        batch.set_state(state)

    return arrange


@pytest.fixture
def play():
    """Runs one episode in each environment, and returns each one's metrics, length and ending."""

    def play(batch, controller, seed=0):
        observations, _ = batch.reset(seed=seed)
        running = np.ones(batch.num_envs, bool)
        results, length = {}, 0
        while running.any():
            actions = controller(observations) if callable(controller) else controller
            observations, rewards, terminated, truncated, info = batch.step(
                np.broadcast_to(actions, batch.action_space.shape)
            )
            length += 1
            ended = running & (terminated | truncated)
            facts = {name: values for name, values in info.items() if f"_{name}" in info}
            facts |= {"length": length, "last_reward": rewards, "truncated": truncated}
            for name, values in facts.items():
                results[name] = np.where(ended, values, results.get(name, 0))
            running &= ~ended
        return results

    return play
