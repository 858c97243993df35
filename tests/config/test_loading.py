import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distrl.agents.registry import AGENTS, settings_class
from distrl.core.errors import InputError
from distrl.runtime.config.loading import dump_config, load_config, schema_keys
from distrl.runtime.config.schema import Config
from distrl.runtime.config.shipped import shipped_configs
from distrl.runtime.config.yaml_text import read_assignment

CLEAN = (
    "env:\n  id: Pendulum-v1\nagent:\n  name: ddpg\n  policy_learning_rate: 0.003\nstop:\n  steps: 100000\n"
)


@pytest.fixture
def load(tmp_path):
    def load(text, overrides=None):
        path = tmp_path / "mi configuración.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path, overrides)

    return load


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.003", "3e-3"),
        CLEAN.replace("100000", "100_000"),
        CLEAN.replace("100000", "1E5"),
        CLEAN.replace("ddpg", "DDPG").replace("agent", "Agent") + "runner: Ray\n",
        CLEAN.replace("stop:\n  steps", "stop.steps") + "collect:\n",
    ],
)
def test_files_as_people_save_them_equal_the_clean_one(load, typed):
    assert load(typed) == load(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "stop:\n  seconds: 3\n", "line 8: stop is given twice"),
        (CLEAN + "stop.steps: 3\n", "line 8: stop.steps is given twice"),
        (CLEAN.replace("  name", "\tname"), "line 4: a tab"),
        (CLEAN.replace("steps", "step"), "line 7: unknown key stop.step: did you mean stop.steps?"),
        (CLEAN + "batch_size: 3\n", "line 8: unknown key batch_size: did you mean agent.batch_size?"),
        (CLEAN.replace("  id", "  ids"), "line 2: unknown key env.ids: did you mean env.id?"),
        (
            CLEAN.replace("0.003", "-1"),
            "line 5: agent.policy_learning_rate: should be greater than 0 (got -1)",
        ),
        (CLEAN.replace("0.003", "0,003"), "line 5: agent.policy_learning_rate: should be a valid number"),
        (CLEAN.replace("0.003", ".nan"), "should be a finite number"),
        (CLEAN.replace("100000", "yes"), "line 7: stop.steps: should not be true or false"),
        (CLEAN.replace("ddpg", "ddgp"), "line 4: agent.name: unknown algorithm 'ddgp': did you mean ddpg?"),
        (CLEAN + "collect: 4\n", "line 8: collect: should be a group of settings, such as collect.workers"),
        (CLEAN + "seed: !!python/object/apply:os.getpid []\n", "line 8: seed"),
        (CLEAN + "format: 2\n", "line 8: format: should be 1"),
        ("", "should hold settings"),
        ("# café\n".encode("latin-1") + CLEAN.encode(), "not UTF-8"),
        pytest.param(CLEAN + "#" * 200_000, "over the limit", id="huge"),
        pytest.param("a: " + "[" * 5000, "nested more than", id="deep"),
        ("a: &a [*a]", "nested more than"),
        pytest.param(
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
            "expands to more than",
            id="laughs",
        ),
    ],
)
def test_a_bad_file_is_refused_with_the_place_and_the_cause(load, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(text)


def test_stops_given_as_overrides_replace_all_of_the_configs(load):
    stop = load(CLEAN, {"stop.seconds": 5}).stop
    assert (stop.steps, stop.seconds) == (None, 5)


def test_another_environment_does_not_inherit_the_configs_kwargs():
    assert load_config("dribbling-ddpg").env.kwargs
    assert load_config("dribbling-ddpg", {"env.id": "Pendulum-v1"}).env.kwargs == {}


def test_schedules_are_stored_as_absolute_lengths(load):
    later = load(dump_config(load(CLEAN)), {"stop.steps": 10**7})
    assert later.agent.exploration.steps == 30_000


def test_one_exploration_setting_leaves_the_others_at_the_algorithms_defaults(load):
    exploration = load(CLEAN, {"agent.exploration.end": 0.01}).agent.exploration
    assert (exploration.kind, exploration.end) == ("gaussian", 0.01)


@pytest.mark.parametrize("name", shipped_configs())
def test_each_shipped_config_loads_and_its_stored_form_is_complete(load, name):
    config = load_config(name)
    assert load(dump_config(config)).model_dump() == config.model_dump()


@settings(max_examples=25)
@given(
    st.text(max_size=8) | st.sampled_from(["1e3", "No", "010", "null", "1_0"]) | st.floats(allow_nan=False)
)
def test_kwargs_are_stored_unchanged(tmp_path_factory, value):
    kwargs = {"Value": value, "table": {"a.b": value, "C": [value]}}
    path = tmp_path_factory.getbasetemp() / "stored.yaml"
    path.write_bytes(dump_config(load_config("ddpg", {"env.kwargs": kwargs})))
    assert load_config(path).env.kwargs == kwargs


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("[64, 64]", [64, 64]),
        ("null", None),
        ("my env:make", "my env:make"),
        ("a #1", "a #1"),
        ("[::1]:80", "[::1]:80"),
    ],
)
def test_values_on_the_command_line(text, value):
    assert read_assignment(f"key={text}") == ("key", value)


def test_the_docs_describe_every_setting():
    docs = "".join(page.read_text("utf-8") for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
    keys = {
        *schema_keys(Config),
        *(key for name in AGENTS for key in schema_keys(settings_class(name), "agent.")),
    }
    # Every schedule has the same keys, which are described once.
    keys = {
        re.sub(r"^agent\.\w+\.(?=(start|end|floor|decay|steps|episodes)$)", "agent.exploration.", key)
        for key in keys
    }
    assert sorted(key for key in keys if f"`{key}`" not in docs) == []
