from contextlib import closing

import pytest
from robot_rig import Learner, constant_policy

from distrl.robot import period


@pytest.fixture(autouse=True)
def disable_default_step_timeout(monkeypatch):
    """On a loaded machine, the watchdog would otherwise drop steps, or end the test process."""
    monkeypatch.setattr(period, "_MIN_TIMEOUT_SECONDS", 600)
    monkeypatch.setattr(period, "_DEFAULT_TIMEOUT_SECONDS", 600)


@pytest.fixture
def learner(tmp_path):
    with closing(Learner(tmp_path / "run")) as learner:
        learner.offer(constant_policy())
        yield learner
