from contextlib import ExitStack, closing

import gymnasium as gym
import pytest

from distrl.acting.collector import Collector, CollectorPlan
from distrl.acting.env_factory import EnvFactory, EnvSettings


@pytest.fixture
def register_env(request):
    """Returns a function that registers an entry point and returns its factory."""
    env_id = f"Registered{abs(hash(request.node.nodeid))}-v0"

    def register(entry_point=None, settings=None, **spec):
        gym.registry.pop(env_id, None)
        gym.register(env_id, entry_point, **spec)
        return EnvFactory(EnvSettings(env_id, **settings or {}))

    yield register
    gym.registry.pop(env_id, None)


@pytest.fixture
def make_collector():
    with ExitStack() as stack:

        def make(factory, env_count=1, seed=0, **plan):
            return stack.enter_context(closing(Collector(CollectorPlan(factory, env_count, seed, **plan))))

        yield make
