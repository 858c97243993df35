"""The compiled core, with its sparse traces and chunks, gives the weights of the plain loops."""

import itertools
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import textbook
from gymnasium.envs.registration import EnvSpec

import distrl
from distrl.acting.features import features_of
from distrl.agents.linear import streams
from distrl.agents.registry import settings_class
from distrl.core import codec
from distrl.core.chunk import STEP_COLUMNS, Chunk
from distrl.core.snapshot import Snapshot
from distrl.core.spaces import Spaces
from distrl.runtime.context import Context

VALUE_METHODS = ["sarsa", "expected-sarsa", "q-learning", "double-q"]
METHODS = [*VALUE_METHODS, "actor-critic"]
SPACES = Spaces.of(gym.spaces.Box(-1, 1, (2,)), gym.spaces.Box(-1, 1, (2,)))
LEVELS = 3


def make_settings(name, **given):
    extra = {"actor_learning_rate": 0.2} if name == "actor-critic" else {"action_levels": LEVELS}
    usual = {"features": {"kind": "tiles", "bases": 4, "tilings": 3}, "discount": 0.9, "trace_cutoff": 0}
    return settings_class(name)(name=name, **usual | extra | given)


def wander(rng, stream):
    """Random steps with every kind of break: both endings, gaps, and steps that were lost."""
    first, after, index = True, None, 0
    while True:
        gap, lost, terminated, truncated = rng.random(4) < 0.04
        gap, index = gap and not first, index + 1 + lost
        before = rng.uniform(-1, 1, 2) if first or gap or lost else after
        after = rng.uniform(-1, 1, 2)
        rewards = rng.normal(size=3).astype(np.float32)
        yield SimpleNamespace(
            stream=stream,
            index=index,
            before=before,
            after=after,
            action=rng.integers(LEVELS, size=2) - 1.0,
            reward=rewards[0],
            reward_vector=rewards[1:],
            terminated=terminated,
            truncated=truncated and not terminated,
            first=first,
            gap=gap,
            version=0,
        )
        first = terminated or truncated


def deliveries(seed, count=40, stream_ids=(7, 3, 1 << 40)):
    """Lists of steps of unequal lengths, in which streams alternate at random or are missing."""
    rng = np.random.default_rng(seed)
    walkers = [wander(rng, stream) for stream in stream_ids]
    return [[next(rng.choice(walkers)) for _ in range(rng.integers(1, 12))] for _ in range(count)]


def chunk_of(steps):
    columns = {name: np.array([getattr(step, name) for step in steps]) for name in vars(steps[0])}
    vector = (
        np.stack([columns["before"], columns["after"]], axis=1).reshape(2 * len(steps), -1).astype(np.float32)
    )
    columns["before"], columns["after"] = np.arange(len(vector)).reshape(-1, 2).T
    columns |= {name: columns[name].astype(dtype) for name, dtype in STEP_COLUMNS.items()}
    for column in (vector, *columns.values()):
        column.flags.writeable = False
    return Chunk({"vector": vector}, columns)


def by_the_book(settings, delivered, seed):
    """The weights, [tables, features, outputs], after learning each delivery stream by stream."""
    features = features_of(settings.features.layer(SPACES.observations))
    continuous, joint = settings.name == "actor-critic", not settings.decentralised
    if continuous:
        books = [textbook.ActorCritic(settings, features) for _ in range(2)]
    else:
        books = [textbook.Values(settings, features, n) for n in ([LEVELS**2] if joint else [LEVELS] * 2)]

    def actions(step):
        levels = (step.action + 1).astype(int)
        return step.action if continuous else [levels[0] * LEVELS + levels[1]] if joint else levels

    def learn(step, following, table):
        x, next_x = (textbook.dense(features, vector) for vector in (step.before, step.after))
        for n, book in enumerate(books):
            reward = step.reward if joint or settings.shared_reward else step.reward_vector[n]
            next_a = actions(following)[n] if following else None
            book.learn(
                step.stream, x, actions(step)[n], float(reward), next_x, next_a, step.terminated, table
            )

    coins, previous, waiting = np.random.default_rng(seed), {}, {}
    for steps in delivered:
        for book in books if continuous else []:
            book.acted_with = book.theta.copy()
        tables = coins.integers(2 if settings.name == "double-q" else 1, size=len(steps))
        for step, table in zip(sorted(steps, key=lambda step: step.stream), tables, strict=True):
            follows = not (step.first or step.gap) and previous.get(step.stream) == step.index - 1
            previous[step.stream] = step.index
            if step.stream in waiting:
                learn(waiting.pop(step.stream), step if follows else None, table)
            for book in [] if follows else books:
                book.traces.pop(step.stream, None)
            if settings.name == "sarsa" and not (step.terminated or step.truncated):
                waiting[step.stream] = step
            else:
                learn(step, None, table)
    if continuous:
        return np.array([book.theta for book in books] + [book.v for book in books[: 2 - joint]]).T[None]
    choices = books[0].to_q.shape[1]
    return np.dstack([book.w[..., :choices] for book in books] + [book.w[..., choices:] for book in books])


def learned(settings, delivered, seed=0):
    learner = settings.build(SPACES, seed, "cpu")
    for steps in delivered:
        learner.update(chunk_of(steps))
    return learner


VARIANTS = [
    {"traces": "replacing", "decentralised": True},
    {"traces": "accumulating", "decentralised": True, "shared_reward": True},
    {"traces": "accumulating", "decentralised": False, "features": {"kind": "epanechnikov", "bases": 5}},
    {"traces": "replacing", "decentralised": False, "features": {"kind": "rbf", "bases": 3}},
    {"traces": "accumulating", "trace_decay": 1, "features": {"kind": "fourier", "bases": 3}},
    {"trace_decay": 0, "features": {"kind": "one-hot", "bases": 3}},
]
CASES = [
    *itertools.product(METHODS, VARIANTS),
    *itertools.product(VALUE_METHODS, [{"state_learning_rate": 0.3}, {"state_learning_rate": 0}]),
    *itertools.product(METHODS, [{"learning_rate": 0.9}, {"features": {"kind": "one-hot", "bases": 3}}]),
    ("sarsa", {"learning_rate": 0.5, "state_learning_rate": 0.5}),
    ("expected-sarsa", {"exploration": {"kind": "softmax"}}),
    ("expected-sarsa", {"exploration": {"kind": "greedy"}}),
    ("actor-critic", {"normalise_errors": False}),
]


@pytest.mark.parametrize(("seed", "case"), list(enumerate(CASES)))
def test_interleaved_streams_equal_the_textbook(seed, case):
    settings, delivered = make_settings(case[0], **case[1]), deliveries(seed)
    expected = by_the_book(settings, delivered, seed)
    assert abs(expected).max() > 0.01
    # Smooth features are float32, and round differently one at a time than in a batch.
    # The textbook's actor finds its expected action by quadrature.
    tolerance = 1e-12 if settings.features.kind in ("tiles", "one-hot") and case[0] in VALUE_METHODS else 1e-5
    np.testing.assert_allclose(learned(settings, delivered, seed).weights, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", ["sarsa", "expected-sarsa", "q-learning"])
def test_where_one_stream_is_cut_into_chunks_changes_nothing(name):
    pieces = deliveries(0, stream_ids=[5])
    whole = learned(make_settings(name), [list(itertools.chain(*pieces))])
    np.testing.assert_array_equal(learned(make_settings(name), pieces).weights, whole.weights)


@pytest.mark.parametrize("name", METHODS)
def test_the_default_cutoff_changes_little(name):
    exact = make_settings(name)
    cut = exact.model_copy(update={"trace_cutoff": type(exact)(name=name).trace_cutoff})
    weights = [learned(settings, deliveries(1)).weights for settings in (exact, cut)]
    np.testing.assert_allclose(*weights, atol=0.002 * abs(weights[0]).max())


@pytest.mark.parametrize("name", METHODS)
def test_a_restored_learner_continues_exactly(name):
    settings, delivered = make_settings(name), deliveries(2)
    original = learned(settings, delivered[:20])
    state = original.get_state()
    for steps in delivered[20:]:
        original.update(chunk_of(steps))
    restored = settings.build(SPACES, 99, "cpu")
    restored.set_state(codec.decode(codec.encode(state)))
    for steps in delivered[20:]:
        restored.update(chunk_of(steps))
    np.testing.assert_array_equal(restored.weights, original.weights)


def make_terminal_steps(rewards):
    """One-step episodes in one state, with one action."""
    steps = list(itertools.islice(wander(np.random.default_rng(0), 0), len(rewards)))
    for step, reward in zip(steps, rewards, strict=True):
        vars(step).update(before=np.zeros(2), action=np.zeros(2), first=True, terminated=True, reward=reward)
    return steps


def test_default_traces_make_the_expected_update_stable():
    """With zero rewards, values must decay to 0. Replacing traces on tiles amplify some initial values."""

    def get_growth(traces):
        spaces = Spaces.of(gym.spaces.Box(0, 20, (1,)), gym.spaces.Discrete(1))
        learner = settings_class("sarsa")(name="sarsa", **traces).build(spaces, 0, "cpu")
        rng, steps = np.random.default_rng(0), []
        for start in rng.uniform(0, 10, 200):
            for position in np.arange(start, 20):
                columns = {"before": [position], "after": [min(position + 1, 20)], "action": [0], "reward": 0}
                columns |= {"first": position == start, "terminated": position + 1 >= 20, "index": len(steps)}
                steps.append(SimpleNamespace(**columns, stream=0, truncated=False, gap=False, version=0))
        learner.weights[:] = rng.normal(size=learner.weights.shape)
        chunk = chunk_of(steps)
        errors = [learner.update(chunk).metrics["td_error"] for _ in range(200)]
        return errors[-1] / errors[0]

    assert get_growth({}) < 0.1 and get_growth({"traces": "replacing"}) > 1


@pytest.mark.parametrize("name", ["sarsa", "actor-critic"])
def test_reward_outlier_is_clipped_and_reported_once_even_after_a_restore(name):
    settings = make_settings(name, decentralised=True, shared_reward=True)
    ordinary, outlier = make_terminal_steps([-1, 0] * 10), make_terminal_steps([-1e7])
    learner = settings.build(SPACES, 0, "cpu")
    learner.set_state(codec.decode(codec.encode(learned(settings, [ordinary]).get_state())))
    assert not learner.update(chunk_of(outlier)).messages  # It may yet recur.
    expected = learned(settings, [ordinary, make_terminal_steps([-11])])  # Ten widths below the range.
    np.testing.assert_array_equal(learner.weights, expected.weights)
    ((kind, message),) = learner.update(chunk_of(ordinary * 15)).messages
    assert kind == "outliers" and "-1e+07" in message
    restored = settings.build(SPACES, 0, "cpu")
    restored.set_state(learner.get_state())
    assert not any(one.update(chunk_of(ordinary * 15)).messages for one in (learner, restored, restored))


def test_observation_outlier_is_reported():
    steps = deliveries(0, count=1)[0] * 20
    steps[-1] = SimpleNamespace(**vars(steps[-1]) | {"after": np.array([0, -1e9])})
    learner = make_settings("sarsa").build(SPACES, 0, "cpu")
    learner.update(chunk_of(steps))
    ((_, message),) = learner.update(chunk_of(steps[:-1] * 15)).messages
    assert "Entry 1" in message


def test_recurring_sparse_reward_is_learned_at_its_full_size():
    settings = make_settings("q-learning", learning_rate=1, shared_reward=True, features={"kind": "one-hot"})
    episodes = make_terminal_steps([0] * 50 + [1e6])
    assert [learned(settings, [episodes] * count).weights.max() for count in (1, 2, 3)] == [10, 10, 1e6]


def test_streams_that_fall_silent_are_forgotten(monkeypatch):
    monkeypatch.setattr(streams, "SILENT_UPDATES", 5)
    visitors = [deliveries(stream, 1, [stream])[0] for stream in range(100)]
    state = learned(make_settings("sarsa"), visitors).get_state()["streams"]
    remembered = {memory[0] for memory in state["memories"]}
    assert remembered == set(state["held"]["stream"])
    assert remembered and min(remembered) >= 94


def test_live_traces_stay_few_when_no_episode_ends():
    settings = make_settings("sarsa", features={"kind": "one-hot", "bases": 300}, trace_cutoff=1e-3)
    steps = list(itertools.islice(wander(np.random.default_rng(0), 0), 2000))
    for index, step in enumerate(steps):
        vars(step).update(index=index, terminated=False, truncated=False, first=False, gap=False)
    live = settings.build(SPACES, 0, "cpu").update(chunk_of(steps)).metrics["live_traces"]
    assert live == 2 * int(np.log(1e-3) / np.log(settings.discount * settings.trace_decay))


class Ring(gym.Env):
    """Seven places in a ring, with fixed starts and rewards. It logs the actions that it is given."""

    observation_space = gym.spaces.Discrete(7)
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self):
        self.episodes, self.actions = 0, []

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        self.place, self.steps = 1 + self.episodes % 6, 0
        return self.place, {}

    def step(self, action):
        self.actions.append(float(action[0]))
        self.place, self.steps = (self.place + round(float(action[0]))) % 7, self.steps + 1
        return self.place, -1 - self.place / 8, self.place == 0, self.steps == 9, {}


@pytest.mark.parametrize("name", METHODS)
def test_a_run_with_one_step_chunks_equals_the_textbook_loop(name, tmp_path, monkeypatch):
    """The value methods act greedily here, so the loop makes its own choices and meets the run's only if
    each was made on the same weights. The actor's random actions are replayed."""
    trained_in, steps, continuous = Ring(), 300, name == "actor-critic"
    monkeypatch.setitem(gym.registry, "Ring-v0", EnvSpec("Ring-v0", lambda: trained_in))
    monkeypatch.setattr(Context, "seed", lambda *_: 0)  # So that the loop can toss Double Q's coins.
    given = {"features": {"kind": "one-hot"}, "steps_per_update": 1}
    settings = make_settings(
        name, **given, exploration={"start": 0.6, "end": 0.6} if continuous else {"kind": "greedy"}
    )
    config = {"agent": settings.model_dump(), "env.id": "Ring-v0", "runner": "local", "collect.envs": 1}
    run = distrl.train(config | {"eval.source": "none", "stop.steps": steps}, out=tmp_path, quiet=True)
    executed = trained_in.actions

    env = Ring()
    features = features_of(
        settings.features.layer(Spaces.of(env.observation_space, env.action_space).observations)
    )
    book = textbook.ActorCritic(settings, features) if continuous else textbook.Values(settings, features, 3)
    coins = np.random.default_rng(0)

    def choose(x, t):
        return (
            executed[min(t, steps - 1)] if continuous else int((x @ book.w @ book.to_q).sum(axis=0).argmax())
        )

    x, a = textbook.dense(features, env.reset()[0]), None
    for t in range(steps):
        a = choose(x, t) if a is None else a
        place, reward, terminated, truncated, _ = env.step([a if continuous else a - 1])
        next_x = textbook.dense(features, place)
        next_a = choose(next_x, t + 1) if name == "sarsa" and not (terminated or truncated) else None
        if next_a is None or t + 1 < steps:
            book.learn(0, x, a, reward, next_x, next_a, terminated, coins.integers(1 + (name == "double-q")))
        x, a = next_x, next_a
        if terminated or truncated:
            x = textbook.dense(features, env.reset()[0])
            book.traces.clear()

    assert env.actions == executed and len(set(executed)) >= 3
    expected = book.theta[:, None] if continuous else book.w.mean(axis=0) @ book.to_q
    np.testing.assert_allclose(Snapshot.load(run).model.weights["linear.weight"], expected, atol=1e-6)
