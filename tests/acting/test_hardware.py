import sys

import gymnasium as gym
import pytest
from odd_envs import Arm, SimulatedArm
from toys import Counting

from distrl.acting.env_factory import EnvFactory, EnvSettings
from distrl.acting.hardware import is_hardware
from distrl.acting.simulator import make_simulator
from distrl.core.errors import InputError


@pytest.mark.parametrize(
    ("name", "isolate"),
    [
        ("Arm", False),
        ("make_wrapped_arm", False),
        ("make_wrapped_arm", True),
        ("make_arm_with_fallback", False),
    ],
)
def test_simulator_never_runs_hardware_constructor(name, isolate, tmp_path):
    settings = EnvSettings(f"odd_envs:{name}", {"power_path": str(tmp_path / "power")}, isolate)
    with pytest.raises(InputError, match=r"is hardware.*distrl\.robot"):
        make_simulator(EnvFactory(settings), 1)
    assert not (tmp_path / "power").exists()
    assert sys.getprofile() is None


def test_hold_attribute_of_wrapped_instance_marks_hardware():
    with pytest.raises(InputError, match="is hardware"):
        make_simulator(EnvFactory(EnvSettings("odd_envs:make_env_with_hold_attribute")), 1)


def test_robot_can_build_hardware(tmp_path):
    settings = EnvSettings("odd_envs:make_wrapped_arm", {"power_path": str(tmp_path / "power")})
    assert is_hardware(EnvFactory(settings).make())


def test_metadata_takes_precedence_over_hold(tmp_path):
    marked = type("Marked", (Counting,), {"metadata": {"hardware": True}})
    assert [is_hardware(env) for env in (Arm, marked, SimulatedArm, Counting)] == [True, True, False, False]
    assert not is_hardware(gym.wrappers.TimeLimit(SimulatedArm(tmp_path / "power"), 10))
    settings = EnvSettings("odd_envs:SimulatedArm", {"power_path": str(tmp_path / "power")})
    assert make_simulator(EnvFactory(settings), 2).count == 2
