import importlib.util
import re
import sys
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.registration import WrapperSpec
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import ClipReward, NormalizeObservation, NormalizeReward, TimeLimit
from odd_envs import make_variant, make_vector_class
from policies import evaluate_factory, snapshot_for
from toys import Counting

from distrl.acting import evaluator
from distrl.acting.env_factory import EnvFactory
from distrl.core import network
from distrl.core.errors import InputError, RunError
from distrl.core.snapshot import Head, Model, Snapshot
from distrl.core.spaces import Observations, Part, Spaces
from distrl.report.tracing import TracingEvaluator


def reset(self):
    return self.state


def make_reward_variant(convert):
    return make_variant(on_step=lambda _, result: (result[0], convert(result[1]), *result[2:]))


@pytest.mark.parametrize("action_repeat", [1, 2])
@pytest.mark.parametrize(
    "convert",
    [lambda x: np.array([x]) if x % 2 else x, lambda x: [x], lambda x: torch.tensor([x], requires_grad=True)],
)
def test_one_element_reward_is_a_scalar(convert, action_repeat, register_env):
    factory = register_env(make_reward_variant(convert), {"action_repeat": action_repeat})
    assert evaluate_factory(factory, episodes=3)["return_mean"] == 15


def test_vector_reward_error_names_its_shape(register_env):
    with pytest.raises(RunError, match=r"reward must be one number.*\(2,\)"):
        evaluate_factory(register_env(make_reward_variant(lambda x: np.array([x, x]))))


def test_each_repeat_gets_an_unmodified_action(register_env):
    class Mutating(Counting):
        def step(self, action):
            action += 1
            observation, _, *rest = super().step(action)
            return observation, action.item(), *rest

    assert evaluate_factory(register_env(Mutating, {"action_repeat": 3}))["return_mean"] == 5


@pytest.mark.parametrize("max_episode_steps", [None, 10])
@pytest.mark.parametrize(
    "env_class",
    [
        make_variant(on_step=lambda _, result: (*result[:3], result[4])),
        make_variant(on_reset=lambda *_: np.zeros(2), observation_space=Box(0, 1, (2,))),
        make_variant(reset=reset),
    ],
)
def test_old_gym_api_is_named(env_class, max_episode_steps, register_env):
    with pytest.raises(InputError, match="old Gym API"):
        evaluate_factory(register_env(env_class, max_episode_steps=max_episode_steps))


@pytest.mark.parametrize("hook", ["on_init", "on_reset", "on_step"])
def test_sys_exit_is_an_environment_failure(hook, register_env):
    with pytest.raises(RunError, match="SystemExit"):
        evaluate_factory(register_env(make_variant(**{hook: lambda *_: sys.exit(0)})))


def test_failing_close_keeps_scores_and_closes_other_instances(register_env):
    closed = []

    def close(env):
        closed.append(env)
        raise OSError("not connected")

    factory = register_env(make_variant(close=close))
    snapshot_for(factory)  # It closes an instance that was never reset, with no error.
    with pytest.warns(RuntimeWarning, match="not connected"):
        assert evaluate_factory(factory)["return_mean"] == 15
    assert len(closed) == 3


def test_instances_do_not_share_mutable_kwargs(register_env):
    factory = register_env(lambda lengths: Counting(lengths.pop()), {"kwargs": {"lengths": [1, 2]}})
    assert evaluate_factory(factory)["length_mean"] == 2


def test_module_loaded_from_a_path_reaches_isolated_process(tmp_path, register_env, monkeypatch):
    (tmp_path / "loaded.py").write_text("from toys import Counting\nclass Loaded(Counting): pass")
    spec = importlib.util.spec_from_file_location("loaded", tmp_path / "loaded.py")
    monkeypatch.setitem(sys.modules, "loaded", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    factory = EnvFactory.create_in_scope(register_env(module.Loaded, {"isolate": True}).settings)
    assert evaluate_factory(factory, env_count=1)["return_mean"] == 15


@pytest.mark.parametrize("wrap", [NormalizeReward, lambda env: TimeLimit(NormalizeReward(env), 9)])
def test_reward_normalisation_is_removed(wrap, register_env):
    assert evaluate_factory(register_env(lambda: wrap(Counting())))["return_mean"] == 15


@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (lambda env: TimeLimit(NormalizeObservation(env), 9), "NormalizeObservation"),
        (lambda env: ClipReward(NormalizeReward(env), -1, 1), "NormalizeReward"),
    ],
)
def test_wrapper_with_running_statistics_is_rejected(wrap, name, register_env):
    with pytest.raises(InputError, match=name):
        register_env(lambda: wrap(Counting())).make()


def test_frozen_observation_normalisation_is_accepted(register_env):
    env = NormalizeObservation(Counting())
    env.update_running_mean = False
    assert register_env(lambda: env).make() is env


def test_registered_wrappers_apply_when_there_is_a_vector_entry_point(register_env):
    wrappers = (WrapperSpec("ClipReward", "gymnasium.wrappers:ClipReward", {"max_reward": 2}),)
    factory = register_env(
        Counting, vector_entry_point=make_vector_class(Counting), additional_wrappers=wrappers
    )
    assert evaluate_factory(factory)["return_mean"] == 9


def test_unimportable_vector_entry_point_is_not_used(register_env):
    assert evaluate_factory(register_env(Counting, vector_entry_point="missing:Batch"))["return_mean"] == 15


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_id_with_only_an_autoresetting_vector_entry_point(mode, register_env, make_collector):
    env_class = make_variant(
        on_step=lambda env, result: (env.state.copy(), *result[1:4], {"step": result[1]})
    )
    factory = register_env(vector_entry_point=make_vector_class(env_class, mode))
    chunk, report = make_collector(factory).step(snapshot_for(factory), 10)
    assert chunk.observations["vector"][chunk.steps["after"], 2].tolist() == [1, 2, 3, 4, 5] * 2
    assert report.episodes == [{"return": 15, "length": 5, "task/step": 5, "task_sum/step": 15}] * 2


@pytest.mark.parametrize(("limit", "expected_length"), [(-1, 5), (None, 3), (4, 4)])
def test_max_episode_steps_kwarg_follows_gymnasium(limit, expected_length, register_env):
    settings, vector_class = {"kwargs": {"max_episode_steps": limit}}, make_vector_class(Counting)
    factory = register_env(Counting, settings, max_episode_steps=3, vector_entry_point=vector_class)
    assert evaluate_factory(factory)["length_mean"] == expected_length


def test_default_episode_limit_yields_to_time_limit_wrapper_or_warns(register_env, monkeypatch, recwarn):
    monkeypatch.setattr(evaluator, "DEFAULT_MAX_EPISODE_STEPS", 5)
    assert evaluate_factory(register_env(lambda: TimeLimit(Counting(99), 8)))["length_mean"] == 8
    assert evaluate_factory(register_env(Counting))["length_mean"] == 5
    assert evaluate_factory(register_env(Counting), max_episode_steps=2)["length_mean"] == 2
    assert not [warning for warning in recwarn if "max_episode_steps" in str(warning.message)]
    with pytest.warns(UserWarning, match="eval.max_episode_steps"):
        assert evaluate_factory(register_env(lambda: Counting(99)))["length_mean"] == 5


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (
            gym.spaces.Dict(x=Box(0, 1, (2,))),
            {"x": [0, 900]},
            r"entry 1 of observation\['x'\] was 900, outside",
        ),
        (Box(0, 1, (1,)), [-1.5], "was -1.5, outside"),
        (Discrete(3), 3, "was 3, outside"),
        (Box(0, 1, (32, 32, 1)), np.full((32, 32, 1), 255), "pixels from 255"),
        (Box(-np.inf, np.inf, (1,), np.float64), [5e6], "float32 has a precision of only 0.5"),
        (Box(0, 1, (32, 40)), np.zeros((32, 40)), "not an image"),
        (Box(0, 1, (1,)), [1.5], None),
        (Box(-np.inf, np.inf, (1,), np.float64), [100.0], None),
    ],
)
def test_misdeclared_observation_is_reported_once(space, observation, message, register_env, make_collector):
    def replace_observation(env, result):
        return observation, *result[1:]

    factory = register_env(
        make_variant(None, replace_observation, replace_observation, observation_space=space)
    )
    collector, snapshot = make_collector(factory), snapshot_for(factory)
    warnings = [text for _ in range(4) for text in collector.step(snapshot, 32)[1].warnings.values()]
    assert [bool(re.search(message, text)) for text in warnings] == ([True] if message else [])


def test_policy_with_the_original_encoding_is_evaluated_on_it(register_env):
    def replace_observation(env, result):
        return np.array([5e6]), *result[1:]

    def reward_action(env, action):
        return np.array([5e6]), action.item(), True, False, {}

    space = Box(5e6 - 1, 5e6 + 1, (1,), np.float64)
    factory = register_env(
        make_variant(on_reset=replace_observation, step=reward_action, observation_space=space)
    )
    spaces = Spaces(Observations((Part.of(space),)), snapshot_for(factory).spaces.actions)
    weights = {"output.weight": np.float32([[1e-7]]), "output.bias": np.zeros(1, np.float32)}
    model = Model((network.dense("output", "vector", 1),), weights, Head("action"), None)
    with closing(TracingEvaluator(factory, 1)) as tracing_evaluator:
        tracing_evaluator.begin(Snapshot(spaces, model), episodes=1, seed=0)
        assert tracing_evaluator.advance()["return_mean"] == pytest.approx(0.5)
    factory.stored_spaces = spaces
    assert snapshot_for(factory).spaces == spaces
