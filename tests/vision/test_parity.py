"""The NumPy policy computes, step by step, what the learner computes on windows from replay."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from distrl.acting import features, layers
from distrl.acting.chunk_writer import ChunkWriter
from distrl.acting.policy import Policy
from distrl.agents.deep import graph
from distrl.agents.deep.ddpg import DDPGSettings
from distrl.agents.deep.off_policy import Batch
from distrl.core import network
from distrl.core.errors import InputError
from distrl.core.snapshot import Head, Model, Snapshot
from distrl.core.spaces import Spaces
from distrl.replay.shard import ReplaySettings, Shard

STEPS = 30
VECTOR = spaces.Box(-2, 2, (3,))
OBSERVATIONS = {
    "vector": VECTOR,
    "classes and a goal": spaces.Dict(image=spaces.Box(0, 3, (60, 80), np.uint8), goal=VECTOR),
    "HWC": spaces.Box(0, 255, (40, 48, 3), np.uint8),
    "CHW floats, depth and a mode": spaces.Tuple(
        [spaces.Box(-1, 1, (2, 48, 40)), spaces.Box(0, np.inf, (40, 40, 1)), spaces.Discrete(3, start=1)]
    ),
}
NETWORKS = [{}, {"lstm": 8}, {"frames": 3}, {"lstm": 8, "frames": 2, "subsample": 2, "activation": "tanh"}]


def agent(**network):
    small = {"hidden": [8], "encoding": 8, "convolutions": [[4, 5, 3], [3, 3, 2]]}
    return DDPGSettings(name="ddpg", network=small | network, window=STEPS, burn_in=STEPS - 1, n_step=1)


def spaces_of(observation_space):
    return Spaces.of(observation_space, spaces.Box(-1, 1, (2,)))


def replayed(episode, settings, kind):
    """Batches from a shard that holds one episode, in which each step's reward is its number."""
    writer = ChunkWriter(np.arange(1), kind.observations.stack(episode[:1]))
    for number, observation in enumerate(episode[1:]):
        flags = {"terminated": np.zeros(1), "truncated": np.zeros(1)}
        step = flags | {"action": np.zeros((1, 2)), "reward": np.array([number])}
        writer.add(step, 0, kind.observations.stack([observation]))
    shard = Shard(ReplaySettings(capacity=100), kind, settings.demand(), 0)
    shard.add(writer.cut())
    return shard.sample(1, 2 if settings.network.lstm else 40)[0]


@pytest.mark.parametrize("network", NETWORKS, ids=str)
@pytest.mark.parametrize("observations", OBSERVATIONS)
def test_whole_episodes_agree(observations, network):
    space, settings = OBSERVATIONS[observations], agent(**network)
    space.seed(0)
    kind = spaces_of(space)
    learner = settings.build(kind, 0, "cpu")
    with torch.no_grad():
        for weight in learner.parameters():  # Away from their initial zeros and ones.
            weight += 0.15 * torch.randn_like(weight)
    policy = Policy(Snapshot(kind, learner.model()))
    for _ in range(2):  # The second episode shows that a reset forgets the first.
        episode = [space.sample() for _ in range(STEPS + 1)]
        sampled = replayed(episode, settings, kind)
        prepared = learner.prepare({name: torch.tensor(column) for name, column in sampled.items()})
        columns = {name: column[0] for name, column in prepared.items()}
        batch = Batch(columns, ("vector", *kind.observations.images))
        with torch.no_grad():
            now, later = (
                learner.policy(features=f(learner.encoder)).tanh() for f in (batch.now, batch.later)
            )

        policy.load(Snapshot.from_data(Snapshot(kind, learner.model()).to_data()))
        policy.reset()
        actions = np.array([policy.act(observation) for observation in episode])
        numbers = sampled["reward"].ravel().astype(int)
        assert actions.std(axis=0).min() > 1e-3
        np.testing.assert_allclose(now, actions[numbers], atol=2e-5)
        np.testing.assert_allclose(later, actions[numbers + 1], atol=2e-5)


def test_streams_keep_their_own_memory_through_resets_and_saving():
    kind, rng = spaces_of(VECTOR), np.random.default_rng(0)
    snapshot = Snapshot(kind, agent(lstm=8, frames=3).build(kind, 0, "cpu").model())
    together, alone = Policy(snapshot, streams=3), [Policy(snapshot) for _ in range(3)]
    for _ in range(STEPS):
        vectors = rng.normal(size=(3, 3)).astype(np.float32)
        expected = [policy.act(vector) for policy, vector in zip(alone, vectors, strict=True)]
        np.testing.assert_allclose(together.decide({"vector": vectors})["action"], expected, atol=1e-6)
        ended = np.flatnonzero(rng.random(3) < 0.2)
        together.reset(ended)
        for stream in ended:
            alone[stream].reset()
        state, together = together.get_state(), Policy(snapshot, streams=3)
        together.set_state(state)


def test_both_interpreters_have_the_same_layers_and_agree_on_a_constant():
    assert set(graph.MODULES) == set(layers.OPS) - set(features.OPS)
    program = (network.constant("row", "vector", 2, 0.5), network.concat("both", "vector", "row"))
    module, vectors = graph.Graph(program, {"vector": torch.zeros(1, 3)}), np.ones((4, 3), np.float32)
    model = Model(program, graph.arrays_of(module), Head("action"), None)
    expected = module(vector=torch.tensor(vectors)).detach()
    assert np.array_equal(layers.Network(model, {})({"vector": vectors}), expected)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"convolutions": [[4, 8, 4], [4, 12, 1]]}, r"agent\.network\.convolutions.*12 × 12.*9 × 11"),
        ({"subsample": 100}, r"agent\.network\.subsample"),
        ({"encoder": "cues:remembering_encoder"}, r"set agent\.network\.lstm"),
        ({"encoder": "cues:remembering_encoder", "lstm": 4, "frames": 2}, r"agent\.network\.frames"),
        ({"policy": "cues:remembering_policy"}, "cannot have memory"),
    ],
)
def test_a_network_that_cannot_work_is_refused(network, message):
    with pytest.raises(InputError, match=message):
        agent(**network).check(spaces_of(spaces.Tuple([OBSERVATIONS["HWC"], VECTOR])))
