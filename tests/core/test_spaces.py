import numpy as np
import pytest
from gymnasium import spaces as gym_spaces
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given
from hypothesis import strategies as st

from distrl.core import codec
from distrl.core.errors import InputError
from distrl.core.spaces import Spaces

UNIT = gym_spaces.Box(-1, 1, (1,))


def test_nested_observations_survive_columns_and_storage():
    space = gym_spaces.Dict(
        grid=gym_spaces.Box(-1, 1, (2, 3)),
        camera=gym_spaces.Box(0, 255, (40, 32, 3), np.uint8),
        rest=gym_spaces.Tuple([gym_spaces.Discrete(3, start=-1), gym_spaces.MultiDiscrete([2, 4])]),
    )
    spaces = Spaces.of(space, UNIT)
    assert Spaces.from_data(codec.decode(codec.encode(spaces.to_data()))) == spaces
    samples = [space.sample() for _ in range(4)]
    columns = spaces.observations.stack(samples)
    assert {name: column.shape for name, column in columns.items()} == {
        "image0": (4, 40, 32, 3),
        "vector": (4, 9),
    }
    assert data_equivalence(list(spaces.observations.unstack(columns)), samples)


@given(st.floats(-1e6, 1e6, width=32), st.floats(1, 1e6, width=32), st.floats(-2, 2))
def test_actions_keep_within_any_bounds_and_convert_back(low, width, unit):
    space = gym_spaces.Box(low, float(np.float32(low + width)), (1, 1))
    actions = Spaces.of(UNIT, space).actions
    (action,) = actions.to_env(np.array([[unit]], np.float32))
    assert space.contains(action)
    rounding = 4 * float(np.spacing(np.float32(abs(low) + width))) / width
    assert actions.from_env(action)[0, 0] == pytest.approx(np.clip(unit, -1, 1), abs=rounding + 1e-6)


def test_discrete_actions_count_from_their_start():
    actions = Spaces.of(UNIT, gym_spaces.Discrete(3, start=5)).actions
    assert actions.to_env(np.array([[0.0], [2.0]])).tolist() == [5, 7]


@pytest.mark.parametrize("limit", [np.inf, np.finfo(np.float32).max])
def test_unbounded_actions_are_refused_with_the_remedy(limit):
    with pytest.raises(InputError, match=r"env\.action_bounds"):
        Spaces.of(UNIT, gym_spaces.Box(-limit, limit, (2,)))
