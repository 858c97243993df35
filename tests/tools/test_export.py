import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces as gym
from gymnasium.vector.utils import concatenate, create_empty_array
from shows import untrained_policy

from distrl.acting import layers
from distrl.acting.policy import Policy
from distrl.core.errors import InputError
from distrl.core.snapshot import Snapshot
from distrl.core.spaces import Spaces
from distrl.export.layers import OPS
from distrl.export.policy import to_onnx
from distrl.runtime.config.loading import load_config

VECTOR = gym.Box(np.float32([-1, 0, 100]), np.float32([1, 5, 800]))
MIXED = gym.Dict(
    arm=gym.Tuple((gym.Box(-2, 2, (2, 2), np.float64), gym.Discrete(3, start=-1))),
    switches=gym.MultiBinary(2),
    gears=gym.MultiDiscrete([2, 4]),
)
SIGHTED = gym.Dict(camera=gym.Box(0, 3, (40, 48), np.uint8), goal=VECTOR)
LOPSIDED = gym.Box(np.float32([2, -30]), np.float32([10, 0.4]))
SMALL = {"network.hidden": [16], "network.encoding": 16, "network.convolutions": [[4, 4, 2], [4, 3, 1]]}

CASES = {
    "squashed": ("ddpg", VECTOR, LOPSIDED, {}),
    "clipped": ("ddpg", VECTOR, LOPSIDED, {"bounding": "inverting", "network.activation": "tanh"}),
    "matrix of actions": ("td3", VECTOR, gym.Box(-1, 3, (2, 2)), {"observation_scale": "bounds"}),
    "whole numbers": ("ddpg", VECTOR, gym.Box(0, 9, (2,), np.int32), {}),
    "squashed gaussian": ("sac", MIXED, LOPSIDED, {}),
    "gaussian": ("ppo", VECTOR, LOPSIDED, {}),
    "logits": ("ppo", MIXED, gym.MultiDiscrete([3, 4], start=[5, -2]), {}),
    "switches": ("ppo", VECTOR, gym.MultiBinary(3), {}),
    "only one-hot": ("dqn", gym.Discrete(7, start=2), gym.Discrete(4, start=-1), {}),
    "lstm": ("ddpg", MIXED, LOPSIDED, {"network.lstm": 8}),
    "camera and lstm": ("ddpg", SIGHTED, LOPSIDED, {"network.lstm": 8, "network.subsample": 3}),
    "stacked frames": ("sac", SIGHTED, LOPSIDED, {"network.frames": 3}),
    "only HWC": ("ddpg", gym.Box(0, 255, (32, 36, 3), np.uint8), LOPSIDED, {"network.frames": 2}),
    "only CHW": ("ddpg", gym.Box(-1, 1, (2, 32, 36)), LOPSIDED, {}),
    "frame stack": ("ddpg", gym.Box(0, 255, (2, 32, 36, 3), np.uint8), LOPSIDED, {}),
    "large offset": ("ddpg", gym.Box(5e6, 5e6 + 0.4, (2,), np.float64), LOPSIDED, {}),
    "joint choices": ("sarsa", VECTOR, LOPSIDED, {"decentralised": False, "action_levels": [3, 5]}),
    "table": ("q-learning", gym.Discrete(9), gym.Discrete(4), {"features.kind": "one-hot"}),
    **{
        f"{kind} {name}": (name, gym.Tuple((VECTOR, gym.Discrete(2))), LOPSIDED, {"features.kind": kind})
        for kind in ("tiles", "rbf", "gaussian", "epanechnikov", "cosine", "triangular", "fourier")
        for name in ("sarsa", "actor-critic")
    },
}


def random_snapshot(name, observation_space, action_space, settings, rng):
    spaces = Spaces.of(observation_space, action_space)
    settings = settings | (SMALL if name in ("ddpg", "td3", "sac", "ppo", "dqn") else {})
    agent = load_config({"agent": {"name": name, **settings}}).agent
    model = agent.build(spaces, 0, "cpu").model()
    weights = {n: w + rng.normal(0, 0.3, w.shape).astype(np.float32) for n, w in model.weights.items()}
    if normaliser := model.normaliser:
        low, high, continuous = spaces.observations.low, spaces.observations.high, normaliser.categories == 0
        centre = np.where(continuous, rng.uniform(low, high), normaliser.centre).astype(np.float32)
        normaliser = replace(normaliser, centre=centre, scale=(3 / (high - low)).astype(np.float32))
    return Snapshot(spaces, replace(model, weights=weights, normaliser=normaliser))


CONTROLLED_CASES = [
    ("squashed", {"max_change": 0.2}),
    ("joint choices", {"max_change": 0.3, "repeat": 2}),
    ("lstm", {"max_change": 0.05, "repeat": 4}),
    ("stacked frames", {"repeat": 4}),
    ("logits", {"repeat": 4}),
]


def with_control(snapshot, **control):
    spaces = snapshot.spaces
    return replace(snapshot, spaces=replace(spaces, actions=replace(spaces.actions, **control)))


@pytest.mark.parametrize(("case", "control"), [*((case, {}) for case in CASES), *CONTROLLED_CASES])
def test_onnxruntime_acts_as_we_do(case, control):
    _, observation_space, action_space, _ = CASES[case]
    snapshot = with_control(random_snapshot(*CASES[case], np.random.default_rng(0)), **control)
    session = onnxruntime.InferenceSession(to_onnx(snapshot).to_bytes())
    observation_space.seed(0)
    parts, streams = snapshot.spaces.observations.parts, 5
    policies = [Policy(snapshot) for _ in range(streams)]
    state = {
        i.name: np.zeros((streams, *i.shape[1:]), np.float32) for i in session.get_inputs()[len(parts) :]
    }
    seen = []
    for step in range(12):
        observations = [observation_space.sample() for _ in policies]
        if observation_space is VECTOR and step == 3:
            observations = [1000 * observation for observation in observations]  # Far out of range.
        if step == 6:  # One stream begins a new episode.
            policies[2].reset()
            for memory in state.values():
                memory[2] = 0
        batch = concatenate(observation_space, observations, create_empty_array(observation_space, streams))
        arrays = [
            array.astype(np.float32) if array.dtype == float and not part.offset else array
            for part, array in ((p, p.pick(batch)) for p in parts)
        ]
        action, *memories = session.run(
            None, dict(zip((i.name for i in session.get_inputs()), arrays, strict=False)) | state
        )
        state = dict(zip(state, memories, strict=True))
        ours = np.array([policy.act(one) for policy, one in zip(policies, observations, strict=True)])
        assert (action.shape, action.dtype) == (ours.shape, ours.dtype)
        np.testing.assert_allclose(action, ours, atol=2e-3 if step == 3 else 3e-4)
        assert all(action_space.contains(one) for one in action)
        seen += action.tolist()
    assert any(one != seen[0] for one in seen), "a constant policy would prove little"


@pytest.mark.parametrize("case", ["squashed", "joint choices", "only CHW"])
def test_nan_input_is_an_error_in_both_runtimes(case):
    snapshot = random_snapshot(*CASES[case], np.random.default_rng(0))
    observation = CASES[case][1].sample()
    observation.flat[-1] = np.nan
    session = onnxruntime.InferenceSession(to_onnx(snapshot).to_bytes())
    with pytest.raises(Exception, match="input_or_output_is_NaN"):
        session.run(None, {"observation": observation[None]})
    with pytest.raises(InputError, match="NaN"):
        Policy(snapshot).act(observation)


def test_saturated_action_stays_within_float64_bounds():
    snapshot = random_snapshot(
        "ppo", VECTOR, gym.Box(-0.3, 0.3, (2,), np.float64), {}, np.random.default_rng(0)
    )
    snapshot.model.weights["output.bias"][:] = -100, 100
    session = onnxruntime.InferenceSession(to_onnx(snapshot).to_bytes())
    low, high = session.run(None, {"observation": VECTOR.low[None]})[0][0].tolist()
    assert -0.3 <= low < -0.2999 and 0.2999 < high <= 0.3


def test_metadata_has_control_settings():
    snapshot = random_snapshot(*CASES["squashed"], np.random.default_rng(0))
    metadata = to_onnx(with_control(snapshot, repeat=4, max_change=0.5, period_seconds=0.02)).metadata
    names = ("action_repeat", "trained_action_repeat", "max_change", "period_seconds")
    assert [metadata[f"distrl.{name}"] for name in names] == ["1", "4", "0.5", "0.02"]


def test_every_layer_can_be_exported():
    assert OPS.keys() == layers.OPS.keys()


def test_inputs_and_outputs_have_their_documented_names():
    snapshot = random_snapshot(*CASES["camera and lstm"], np.random.default_rng(0))
    session = onnxruntime.InferenceSession(to_onnx(snapshot).to_bytes())
    assert [i.name for i in session.get_inputs()] == [
        "observation.camera",
        "observation.goal",
        "state.memory",
    ]
    assert [o.name for o in session.get_outputs()] == ["action", "next_state.memory"]
    assert session.get_modelmeta().custom_metadata_map["distrl.format"] == "1"


def test_the_command_writes_one_file_and_spares_the_policy(command, tmp_path):
    policy = untrained_policy(tmp_path / "policy.msgpack", "toys:Aim")
    assert command("export", policy, "--onnx", policy)[0] == 2
    assert command("export", policy, "--onnx", policy / "a.onnx")[0] == 2
    assert command("export", "nothing", "--onnx", "a.onnx")[0] == 2
    assert command("export", policy, "--onnx", "new folder/é.onnx")[0] == 0
    (action,) = onnxruntime.InferenceSession("new folder/é.onnx").run(None, {"observation": [[0.5]]})
    assert action[0] == pytest.approx(Policy(Snapshot.load(policy)).act([0.5]))


def test_a_missing_extra_names_its_install_command():
    program = "import sys; sys.modules['onnx'] = None; from distrl.cli.main import main; main()"
    arguments = [sys.executable, "-c", program, "export", "run", "--onnx", "a.onnx"]
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert result.returncode == 2
    assert "pip install onnx" in result.stderr
    assert "Traceback" not in result.stderr
