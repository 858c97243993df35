"""Values keep their type and meaning from the user to the environment, also through stored files."""

import datetime
import enum
import math
import re
from collections import OrderedDict, namedtuple
from pathlib import Path

import numpy as np
import pytest

from distrl.core import codec
from distrl.core.errors import InputError
from distrl.runtime.config import loading
from distrl.runtime.config.loading import dump_config, get_changed_keys, load_config
from distrl.runtime.config.yaml_text import read_assignment

TYPED_KWARGS = {
    "gains": {1: 0.5, "1": 2, 2.5: [], None: "None", "on": 0, "<<": 1, (0, 1): {False: 3}},
    "goal": (1, (2.0, [3]), ()),
    "joints": {3},
    "frozen": frozenset(["hip"]),
    "ordered": OrderedDict(b=1, a=2),
    "model": Path("assets/arm one.xml"),
    "files": [Path("1"), "0x1F", "12:30", "a\nb", ""],
    "inertia": np.array([[0.1, 2], [3, np.nan]], np.float32),
    "mask": np.array([True, False]),
    "scalars": [np.int64(3), np.float64(0.1), np.float32(np.inf), np.True_, 2**70, -math.inf],
    "header": b"\x00\xff",
    "codec_marker": {"$array": 1},
    "plain": [1, {"a": None}],
}


def write_yaml(tmp_path, content):
    path = tmp_path / "config.yaml"
    path.write_bytes(content if isinstance(content, bytes) else f"agent.name: sarsa\n{content}".encode())
    return path


def test_kwargs_keep_types_through_config_file_and_policy_origin(tmp_path):
    config = load_config("sarsa", {"env.kwargs": TYPED_KWARGS})
    stored = load_config(write_yaml(tmp_path, dump_config(config)))
    origin = codec.decode(codec.encode(loading.encode_env_settings(config.env)))
    decoded_env = loading.load_env_settings(loading.decode_env_settings(origin), {})
    for env in (config.env, stored.env, decoded_env, load_config(loading.export_config(config)).env):
        assert repr(sorted(env.kwargs.items())) == repr(sorted(TYPED_KWARGS.items()))
    assert origin["kwargs"] == {"plain": [1, {"a": None}]}
    assert get_changed_keys(config, stored) == []


def test_origin_of_plain_kwargs_has_no_new_key():
    env = load_config("sarsa", {"env.kwargs.g": 9}).env
    assert loading.encode_env_settings(env) == vars(env)


@pytest.mark.parametrize(
    "value",
    [
        enum.IntEnum("Gait", "WALK").WALK,
        [namedtuple("Point", "x")(1)],
        {"day": datetime.date(2020, 1, 1)},
        math.sin,
        np.array(["a"]),
        np.zeros((0, 3)),
        [0] * 21_000,
    ],
    ids=lambda value: type(value).__name__,
)
def test_kwarg_that_would_not_be_restored_is_rejected_by_name(value):
    with pytest.raises(InputError, match=r"^env\.kwargs\.option "):
        dump_config(load_config("sarsa", {"env.kwargs": {"other": 1, "option": value}}))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: {1: x, '2': y, on: z}", {"a": {1: "x", "2": "y", "on": "z"}}),
        ("a: !!python/tuple [0x1F, 0b11, 010]", {"a": (31, 3, 10)}),
        ("a: !!set {1}", {"a": {1}}),
        ("a.2: y, a: {1: x, 2: x}", {"a": {1: "x", 2: "y"}}),
        ("a: &a {m: 2, s: 1}, b: {s: -1, <<: *a}", {"a": {"m": 2, "s": 1}, "b": {"m": 2, "s": -1}}),
        ("<<: [{a: 1}, {a: 2, b: 2}]", {"a": 1, "b": 2}),
    ],
)
def test_yaml_kwargs_are_read_as_written(tmp_path, text, expected):
    assert load_config(write_yaml(tmp_path, f"env.kwargs: {{{text}}}")).env.kwargs == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{kp:1}", "the key kp:1 has no value"),
        ("{kp: 0,5}", "the key 5 has no value"),
        ("{1: a, 01: b}", "1 is given twice"),
        ("{<<: 3}", "merge key"),
        ("&a {<<: *a}", "nested more than"),
        ("!include other.yaml", "env.kwargs.a has the unsupported YAML tag !include"),
        ("!!python/object:arm.Arm {}", "env.kwargs.a has the unsupported YAML tag !!python/object:arm.Arm"),
        ("!uint8 [300]", "cannot read [300] as !uint8"),
        ("!tuple abc", "cannot read 'abc' as !tuple"),
        ("{[1]: 2}", "a key should be"),
    ],
)
def test_yaml_that_would_be_misread_is_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_config(write_yaml(tmp_path, f"env.kwargs.a: {text}"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("None", None),
        ("'None'", "None"),
        ("(1, 2.5)", (1, 2.5)),
        ("{1:0.5, 'a': None}", {1: 0.5, "a": None}),
        ("[true, 1e-3, a]", [True, 0.001, "a"]),
        ("!path a/b", Path("a/b")),
        ("(draft)", "(draft)"),
        ("(5)", "(5)"),
        ("-", "-"),
        ("---", "---"),
    ],
)
def test_command_line_values(text, expected):
    assert repr(read_assignment(f"key={text}")[1]) == repr(expected)


def test_own_settings_take_python_and_numpy_spellings():
    overrides = {"seed": np.int64(3), "eval.source": None, "ray.address": "None", "agent.start_from": "~/run"}
    config = load_config("sarsa", overrides)
    assert (config.seed, config.eval.source, config.ray.address) == (3, "none", None)
    assert config.agent.start_from == str(Path.home() / "run")


@pytest.mark.parametrize(
    ("name", "key", "ending"),
    [
        ("ppo", "agent.gamma", "did you mean agent.discount?"),
        ("ppo", "lr", "did you mean agent.learning_rate?"),
        ("ppo", "agent.n_steps", "did you mean agent.rollout_steps?"),
        ("td3", "agent.n_steps", "did you mean agent.n_step?"),
        ("td3", "agent.lr", "did you mean agent.policy_learning_rate or agent.critic_learning_rate?"),
        ("td3", "agent.buffer_size", "did you mean replay.capacity?"),
        ("td3", "replay.prioritized", "did you mean replay.prioritised?"),
        ("td3", "agnet.discount", "did you mean agent.discount?"),
        ("ppo", "agent.replay_ratio", "it is a setting only of ddpg, td3, sac, dqn"),
        ("ppo", "agent.tau", "unknown key agent.tau"),
        ("ppo", "agent.momentum", "unknown key agent.momentum"),
    ],
)
def test_unknown_key_suggestion_is_correct_or_absent(name, key, ending):
    with pytest.raises(InputError) as error_info:
        load_config(name, {key: 1})
    assert str(error_info.value).endswith(ending)


@pytest.mark.parametrize(
    ("overrides", "expected_stop", "dropped_keys"),
    [
        ({"stop.return": 7}, (10, 20, None, 7), ""),
        ({"stop.steps": None}, (None, 20, None, 5), ""),
        ({"stop.seconds": 3}, (None, None, 3, None), "stop.steps, stop.episodes, stop.return"),
        ({"env.id": "pendulum-v1"}, (10, 20, None, 5), ""),
        ({"env.id": "Other-v0"}, (10, 20, None, 5), "env.kwargs.g"),
    ],
)
def test_override_reports_each_setting_that_it_drops(overrides, expected_stop, dropped_keys):
    source = {"agent.name": "sarsa", "env": {"id": "Pendulum-v1", "kwargs": {"g": 9}}}
    source["stop"] = {"steps": 10, "episodes": 20, "return": 5}
    messages = []
    config = load_config(source, overrides, messages.append)
    assert (
        config.stop.steps,
        config.stop.episodes,
        config.stop.seconds,
        config.stop.return_,
    ) == expected_stop
    assert "".join(messages).partition("the config's ")[2] == dropped_keys
    assert bool(config.env.kwargs) == (dropped_keys != "env.kwargs.g")


def test_changed_keys_include_array_items_and_added_kwargs():
    before = load_config("sarsa", {"env.kwargs": {"a": np.zeros(2), "b": [1], "c": 1}})
    after = load_config(
        "sarsa", {"env.kwargs": {"a": np.arange(2), "b": (1,), "c": "1", "d": None}, "seed": 1}
    )
    assert get_changed_keys(before, after) == ["env.kwargs.a", "env.kwargs.c", "env.kwargs.d", "seed"]


@pytest.mark.parametrize("text", ["env:\n\xa0 id: a", "env:\xa0\n  id: a"])
def test_no_break_space_is_named(tmp_path, text):
    with pytest.raises(InputError, match=r"line [23]: a no-break space"):
        load_config(write_yaml(tmp_path, text))


def test_run_without_simulators_uses_robot_defaults_for_unset_keys(tmp_path):
    def get_values(source, overrides):
        agent = load_config(source, {"robot.listen": "127.0.0.1:0"} | overrides).agent
        return agent.replay_ratio, agent.warmup_steps

    simulator_config = load_config("td3")
    simulator_values = simulator_config.agent.replay_ratio, simulator_config.agent.warmup_steps
    assert get_values("td3", {}) == (256, 400)
    assert get_values({"agent.name": "td3"}, {"env.id": "Pendulum-v1", "collect.workers": 0}) == (256, 400)
    assert get_values("td3", {"agent.replay_ratio": 8}) == (8, 400)
    assert get_values("td3", {"env.id": "Pendulum-v1"}) == simulator_values
    assert get_values(write_yaml(tmp_path, dump_config(simulator_config)), {}) == simulator_values
