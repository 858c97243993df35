"""The compiled core: one stream's steps in order, with sparse eligibility traces.

Weights are [tables, features, outputs]. A *learner* is a group of outputs with a TD error of its own. A
step costs in proportion to its active features and the live traces, whatever the number of weights.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from distrl.core.jit_cache import make_cached_jit

SARSA, EXPECTED_SARSA, Q_LEARNING, DOUBLE_Q = range(4)
TRACE = np.dtype([("weight", np.uint32), ("learner", np.uint32), ("amount", np.float64)])
_ERROR_MEMORY_STEPS = 10_000

_kernel = make_cached_jit(numba.njit, nogil=True, error_model="numpy")
_helper = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


class Steps(NamedTuple):
    """Steps sorted by stream. Step t acted on row t of the features, and led to row `after[t]`."""

    numbers: np.ndarray  # [rows, active]
    values: np.ndarray  # [rows, active]
    after: np.ndarray  # t + 1 exactly if the episode's next step is here.
    actions: np.ndarray  # [rows with an action, learners or dimensions]
    rewards: np.ndarray  # [steps, learners]
    terminated: np.ndarray


class Traces(NamedTuple):
    """The workspace for the traces of the stream in hand, and how they behave."""

    live: np.ndarray  # TRACE records, with room for every weight.
    slots: np.ndarray  # For each weight, 1 + its place in `live`, or 0. All 0 between calls.
    decay: float  # γλ
    cutoff: float
    replacing: bool
    bounded: bool  # Whether to lower the step size where an update would overshoot its target.


class ValueRule(NamedTuple):
    method: int
    discount: float
    step_size: float
    state_share: float  # The step size of the state's own value, over `step_size`. With 0 there is none.
    softmax: bool
    exploration: float  # The behaviour's ε, or its temperature.
    edges: np.ndarray  # Learner n has the outputs from edges[n] to edges[n + 1].
    tables: np.ndarray  # For each step, the table that learns from it.


class ActorCriticRule(NamedTuple):
    discount: float
    critic_step_size: float
    actor_step_size: float
    mean_limit: float
    normalised: bool
    noise: np.ndarray  # [steps, dimensions], from `exploration_noise`.
    error_moments: np.ndarray  # [critics, 2]: fading sums of δ² and of 1.


@_kernel
def learn_values(
    weights: np.ndarray,
    rule: ValueRule,
    steps: Steps,
    traces: Traces,
    saved: np.ndarray,
    span: tuple[int, int],
) -> tuple[np.ndarray, float]:
    """SARSA(λ), Expected SARSA(λ), Watkins's Q(λ) or its double form, over the consecutive steps in `span`.
    Returns the traces that are left, and the sum of squared errors."""
    live, slots, edges = traces.live, traces.slots, rule.edges
    numbers, values, outputs = steps.numbers, steps.values, weights.shape[2]
    count, squared = _load(live, slots, saved), 0.0
    now, then, other = np.empty(outputs), np.empty(outputs), np.empty(outputs)
    gains = np.empty(len(edges) - 1)
    for t in range(*span):
        table, after = weights[rule.tables[t]], steps.after[t]
        _action_values(table, edges, numbers, values, t, now)
        _action_values(table, edges, numbers, values, after, then)
        judge, behaviour = then, now
        if rule.method == DOUBLE_Q:
            judge, behaviour = other, np.empty(outputs)
            _action_values(weights[1 - rule.tables[t]], edges, numbers, values, after, judge)
            _action_values(weights[1 - rule.tables[t]], edges, numbers, values, t, behaviour)
            for output in range(outputs):
                behaviour[output] += now[output]
        for learner in range(len(gains)):
            first, end = edges[learner], edges[learner + 1]
            taken = first + steps.actions[t, learner]
            if steps.terminated[t]:
                future = 0.0
            elif rule.method >= Q_LEARNING:
                future = judge[_best(then, first, end)]
            elif rule.method == SARSA and after == t + 1 < len(steps.actions):
                future = then[first + steps.actions[after, learner]]
            else:  # Also SARSA's target where no next action will come, as at a time limit.
                future = _expectation(then, first, end, rule.softmax, rule.exploration)
            error = steps.rewards[t, learner] + rule.discount * future - now[taken]
            gains[learner] = rule.step_size * error
            squared += error * error
            if rule.method >= Q_LEARNING and behaviour[taken] < behaviour[_best(behaviour, first, end)]:
                _cut(live, count, learner)
            count = _mark(
                live, slots, count, numbers, values, t, outputs, taken, learner, 1.0, traces.replacing
            )
            if rule.state_share:
                own = edges[-1] + learner
                count = _mark(
                    live,
                    slots,
                    count,
                    numbers,
                    values,
                    t,
                    outputs,
                    own,
                    learner,
                    rule.state_share,
                    traces.replacing,
                )
            if traces.bounded:
                overlap = _compute_overlap(live, slots, numbers, values, t, outputs, taken)
                if rule.state_share:
                    overlap += _compute_overlap(live, slots, numbers, values, t, outputs, edges[-1] + learner)
                gains[learner] /= max(1.0, rule.step_size * overlap)
        count = _apply(table.reshape(-1), live, slots, count, gains, traces.decay, traces.cutoff)
    return _unload(live, slots, count), squared / len(gains)


@_kernel
def learn_actor_critic(
    weights: np.ndarray,
    rule: ActorCriticRule,
    steps: Steps,
    traces: Traces,
    saved: np.ndarray,
    span: tuple[int, int],
) -> tuple[np.ndarray, float]:
    """Like `learn_values`. The outputs are each action dimension's mean, then one critic or one for each."""
    live, slots, table = traces.live, traces.slots, weights[0]
    numbers, values, outputs = steps.numbers, steps.values, weights.shape[2]
    dimensions, critics = steps.actions.shape[1], len(rule.error_moments)
    count, squared = _load(live, slots, saved), 0.0
    now, then, gains, advantages = np.empty(outputs), np.empty(outputs), np.empty(outputs), np.empty(critics)
    for t in range(*span):
        _evaluate(table, numbers, values, t, now)
        _evaluate(table, numbers, values, steps.after[t], then)
        for critic in range(critics):
            output = dimensions + critic
            future = 0.0 if steps.terminated[t] else then[output]
            error = steps.rewards[t, critic] + rule.discount * future - now[output]
            gains[output] = rule.critic_step_size * error
            advantages[critic] = _normalised(error, rule.error_moments, critic) if rule.normalised else error
            squared += error * error
            count = _mark(
                live, slots, count, numbers, values, t, outputs, output, output, 1.0, traces.replacing
            )
            if traces.bounded:
                overlap = _compute_overlap(live, slots, numbers, values, t, outputs, output)
                gains[output] /= max(1.0, rule.critic_step_size * overlap)
        for output in range(dimensions):
            mean = min(max(now[output], -rule.mean_limit), rule.mean_limit)
            if mean != now[output]:
                _shift(table, numbers, values, t, output, mean - now[output])
            gains[output] = rule.actor_step_size * advantages[output % critics]
            noise = rule.noise[t, output]
            count = _mark(live, slots, count, numbers, values, t, outputs, output, output, noise, False)
        count = _apply(table.reshape(-1), live, slots, count, gains, traces.decay, traces.cutoff)
    return _unload(live, slots, count), squared / critics


@_kernel
def exploration_noise(table: np.ndarray, steps: Steps, deviation: float) -> np.ndarray:
    """How far each action lies from the one expected of these weights, with noise clipped to ±1.

    It must average zero in every state. Otherwise the critic's own errors steer the actor, and near the
    bounds they outweigh the rewards.
    """
    noise, means = np.empty(steps.actions.shape), np.empty(steps.actions.shape[1])
    for t in range(len(noise)):
        _evaluate(table, steps.numbers, steps.values, t, means)
        for output, mean in enumerate(means):
            expected = mean - _excess(mean - 1.0, deviation) + _excess(-1.0 - mean, deviation)
            noise[t, output] = steps.actions[t, output] - expected
    return noise


@_helper
def _excess(mean: float, deviation: float) -> float:
    """The expectation of max(x, 0) for a normal x."""
    if abs(mean) >= 5.0 * deviation:
        return max(mean, 0.0)
    z = mean / deviation
    return mean * 0.5 * math.erfc(-z / math.sqrt(2.0)) + deviation * math.exp(-z * z / 2) / math.sqrt(
        2 * math.pi
    )


@_helper
def _evaluate(table: np.ndarray, numbers: np.ndarray, values: np.ndarray, row: int, out: np.ndarray) -> None:
    for output in range(len(out)):
        out[output] = 0.0
    for k in range(numbers.shape[1]):
        number, value = numbers[row, k], values[row, k]
        for output in range(len(out)):
            out[output] += value * table[number, output]


@_helper
def _action_values(
    table: np.ndarray, edges: np.ndarray, numbers: np.ndarray, values: np.ndarray, row: int, out: np.ndarray
) -> None:
    """Any outputs past the last edge are state values, one for each learner, which its actions share."""
    _evaluate(table, numbers, values, row, out)
    for learner in range(len(out) - edges[-1]):
        for output in range(edges[learner], edges[learner + 1]):
            out[output] += out[edges[-1] + learner]


@_helper
def _shift(
    table: np.ndarray, numbers: np.ndarray, values: np.ndarray, row: int, output: int, by: float
) -> None:
    """The smallest change of weights that moves an output `by` so much at this row."""
    energy = 0.0
    for k in range(numbers.shape[1]):
        energy += np.float64(values[row, k]) ** 2
    for k in range(numbers.shape[1]):
        table[numbers[row, k], output] += by / energy * values[row, k]


@_helper
def _best(scores: np.ndarray, first: int, end: int) -> int:
    best = first
    for output in range(first + 1, end):
        if scores[output] > scores[best]:
            best = output
    return best


@_helper
def _expectation(scores: np.ndarray, first: int, end: int, softmax: bool, exploration: float) -> float:
    top = scores[_best(scores, first, end)]
    if exploration == 0.0:
        return top
    total = mass = 0.0
    for output in range(first, end):
        share = np.exp((scores[output] - top) / exploration) if softmax else 1.0
        total += share * scores[output]
        mass += share
    return total / mass if softmax else top + min(exploration, 1.0) * (total / mass - top)


@_helper
def _normalised(error: float, moments: np.ndarray, critic: int) -> float:
    """The error over the root mean square of recent ones, itself included."""
    fading = 1.0 - 1.0 / _ERROR_MEMORY_STEPS
    moments[critic, 0] = fading * moments[critic, 0] + error * error
    moments[critic, 1] = fading * moments[critic, 1] + 1.0
    return error / np.sqrt(moments[critic, 0] / moments[critic, 1]) if moments[critic, 0] else 0.0


@_helper
def _mark(
    live: np.ndarray,
    slots: np.ndarray,
    count: int,
    numbers: np.ndarray,
    values: np.ndarray,
    row: int,
    outputs: int,
    output: int,
    learner: int,
    factor: float,
    replacing: bool,
) -> int:
    """Adds `factor` times a row's features to an output's traces. Replacing keeps the larger of the two."""
    for k in range(numbers.shape[1]):
        weight, amount = numbers[row, k] * outputs + output, factor * values[row, k]
        if slots[weight]:
            trace = live[slots[weight] - 1]
            if not replacing:
                trace.amount += amount
            elif abs(amount) > abs(trace.amount):
                trace.amount = amount
        elif amount:
            trace = live[count]
            trace.weight, trace.learner, trace.amount = weight, learner, amount
            count += 1
            slots[weight] = count
    return count


@_helper
def _compute_overlap(
    live: np.ndarray,
    slots: np.ndarray,
    numbers: np.ndarray,
    values: np.ndarray,
    row: int,
    outputs: int,
    output: int,
) -> float:
    """The dot product of an output's traces with a row's features. An update changes the row's value by
    this, times the step size and the TD error."""
    total = 0.0
    for k in range(numbers.shape[1]):
        slot = slots[numbers[row, k] * outputs + output]
        if slot:
            total += live[slot - 1]["amount"] * values[row, k]
    return total


@_helper
def _cut(live: np.ndarray, count: int, learner: int) -> None:
    for place in range(count):
        if live[place].learner == learner:
            live[place].amount = 0.0


@_helper
def _apply(
    weights: np.ndarray,
    live: np.ndarray,
    slots: np.ndarray,
    count: int,
    gains: np.ndarray,
    decay: float,
    cutoff: float,
) -> int:
    """Moves each weight by its trace times its learner's gain. Then the traces decay, and faint ones go."""
    for place in range(count - 1, -1, -1):
        trace = live[np.uint64(place)]
        weights[trace.weight] += gains[trace.learner] * trace.amount
        trace.amount *= decay
        if abs(trace.amount) <= cutoff:
            count -= 1
            gone, last = trace.weight, live[count]
            trace.weight, trace.learner, trace.amount = last.weight, last.learner, last.amount
            slots[trace.weight] = place + 1
            slots[gone] = 0
    return count


@_helper
def _load(live: np.ndarray, slots: np.ndarray, saved: np.ndarray) -> int:
    for place in range(len(saved)):
        live[place] = saved[place]
        slots[saved[place].weight] = place + 1
    return len(saved)


@_helper
def _unload(live: np.ndarray, slots: np.ndarray, count: int) -> np.ndarray:
    for place in range(count):
        slots[live[place].weight] = 0
    return live[:count].copy()
