"""The linear algorithms as a textbook prints them: dense vectors, one learner and one step at a time."""

from collections import defaultdict

import numpy as np


def dense(features, observation):
    numbers, values = features(np.array([observation], np.float32).reshape(1, -1))
    vector = np.zeros(features.count)
    vector[numbers[0]] = values[0]
    return vector


def get_trace_rule(settings, features):
    """Whether traces replace, and whether the step size is bounded."""
    if settings.traces == "auto":
        return features.active == 1, features.active > 1
    return settings.traces == "replacing", False


def marked(trace, x, replacing):
    return np.where(abs(x) > abs(trace), x, trace) if replacing else trace + x


class Values:
    """One of the four value methods for one action dimension, with a trace for each stream."""

    def __init__(self, settings, features, choices):
        self.settings, self.alpha = settings, settings.learning_rate / features.mass
        self.is_replacing, self.is_bounded = get_trace_rule(settings, features)
        # An action's value is a column's own, plus that of the last column if the state has one.
        self.share = settings.state_learning_rate / settings.learning_rate
        self.to_q = np.vstack([np.eye(choices), np.ones((int(self.share > 0), choices))])
        self.w = np.zeros((2 if settings.name == "double-q" else 1, features.count, len(self.to_q)))
        self.traces = defaultdict(lambda: np.zeros(self.w.shape[1:]))

    def probabilities(self, q):
        kind, amount = self.settings.exploration.kind, self.settings.exploration.start
        if kind == "softmax":
            return np.exp((q - q.max()) / amount) / np.exp((q - q.max()) / amount).sum()
        epsilon = amount if kind == "epsilon" else 0
        return epsilon / len(q) + (1 - epsilon) * (np.arange(len(q)) == q.argmax())

    def learn(self, stream, x, a, reward, next_x, next_a, terminated, table=0):
        settings, w, z = self.settings, self.w[table], self.traces[stream]
        next_q = next_x @ w @ self.to_q
        if settings.name in ("q-learning", "double-q"):
            future = (next_x @ self.w[-1 - table] @ self.to_q)[next_q.argmax()]
            q = (x @ self.w @ self.to_q).sum(axis=0)
            if q[a] < q.max():
                z[:] = 0
        elif settings.name == "sarsa" and next_a is not None:
            future = next_q[next_a]
        else:
            future = self.probabilities(next_q) @ next_q
        delta = reward + (0 if terminated else settings.discount * future) - (x @ w @ self.to_q)[a]
        z[:, a] = marked(z[:, a], x, self.is_replacing)
        if self.share:
            z[:, -1] = marked(z[:, -1], self.share * x, self.is_replacing)
        w += self.alpha / max(1, self.is_bounded * self.alpha * (x @ z @ self.to_q)[a]) * delta * z
        z *= settings.discount * settings.trace_decay


class ActorCritic:
    """The actor for one action dimension, and a critic of its own."""

    def __init__(self, settings, features):
        self.settings, self.mass = settings, features.mass
        self.is_replacing, self.is_bounded = get_trace_rule(settings, features)
        self.theta, self.v = np.zeros((2, features.count))
        self.traces = defaultdict(lambda: np.zeros((2, features.count)))
        self.deltas, self.acted_with = [], self.theta  # The actor's weights when the action was chosen.

    def expected_action(self, x):
        noise = np.linspace(-8, 8, 20_001)
        actions = np.clip(x @ self.acted_with + self.settings.exploration.start * noise, -1, 1)
        return np.average(actions, weights=np.exp(-(noise**2) / 2))

    def learn(self, stream, x, a, reward, next_x, next_a, terminated, table=0):
        settings, (z_theta, z_v) = self.settings, self.traces[stream]
        noise = a - self.expected_action(x)
        delta = reward + (0 if terminated else settings.discount * (next_x @ self.v)) - x @ self.v
        self.deltas.append(delta)
        z_v[:] = marked(z_v, x, self.is_replacing)
        alpha = settings.learning_rate / self.mass
        self.v += alpha / max(1, self.is_bounded * alpha * (x @ z_v)) * delta * z_v
        if settings.normalise_errors and delta:
            ages = np.arange(len(self.deltas))[::-1]
            delta /= np.sqrt(np.average(np.square(self.deltas), weights=0.9999**ages))
        mean = np.clip(x @ self.theta, -settings.mean_limit, settings.mean_limit)
        self.theta += (mean - x @ self.theta) * x / (x @ x)
        z_theta += noise * x
        self.theta += settings.actor_learning_rate / self.mass * delta * z_theta
        self.traces[stream] *= settings.discount * settings.trace_decay
