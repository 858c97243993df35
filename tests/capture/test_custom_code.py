"""Custom critics and algorithms are either captured correctly or rejected, and checkpointed completely."""

import numpy as np
import pytest
import torch
from learners import (
    CONTINUOUS,
    DISCRETE,
    assert_arrays_close,
    build_learner,
    make_batches,
    train_on_random_data,
)

from distrl.capture.cpu import lowering, tape
from distrl.core import codec
from distrl.core.errors import InputError

IMITATION = "custom_learners:ImitationSettings"


def select_critic(name):
    return {"network": {"hidden": [8], "critic": f"custom_learners:{name}"}}


VARIANTS = pytest.mark.parametrize(
    ("name", "options"),
    [
        (IMITATION, {"optimiser": "RMSprop"}),
        (IMITATION, {"optimiser": "SGD"}),
        ("td3", select_critic("RReLUCritic")),
        ("td3", select_critic("DropoutCritic")),
    ],
)


@VARIANTS
def test_captured_equals_eager(name, options):
    captured, eager = (
        train_on_random_data(build_learner(name, CONTINUOUS, capture=capture, **options))
        for capture in (True, False)
    )
    assert_arrays_close(captured, eager)


def test_batch_norm_statistics_are_updated_once_per_update():
    captured, eager = (
        train_on_random_data(
            build_learner("ddpg", CONTINUOUS, capture=capture, **select_critic("BatchNormCritic"))
        )
        for capture in (True, False)
    )
    for name in ("num_batches_tracked", "running_var"):
        np.testing.assert_allclose(
            captured[f"critics.0.layers.1.{name}"], eager[f"critics.0.layers.1.{name}"], rtol=0.01
        )


@VARIANTS
@pytest.mark.parametrize("capture", [True, False])
def test_restored_learner_continues_exactly(name, options, capture):
    original = build_learner(name, CONTINUOUS, capture=capture, **options)
    train_on_random_data(original, 0)
    state = codec.decode(codec.encode(original.get_state()))
    expected = train_on_random_data(original, 1)
    restored = build_learner(name, CONTINUOUS, seed=1, capture=capture, **options)
    restored.set_state(state)
    np.testing.assert_equal(train_on_random_data(restored, 1), expected)


@pytest.mark.parametrize("critic", ["ScheduledCritic", "NumpyNoiseCritic", "ToListCritic"])
def test_python_values_run_eagerly_by_default_and_are_rejected_under_capture(critic):
    batches = make_batches(CONTINUOUS, np.random.default_rng(0), batch_count=20)
    ((_, message),) = build_learner("ddpg", CONTINUOUS, **select_critic(critic)).update(batches).messages
    assert "agent.capture=true" in message
    with pytest.raises(InputError, match=r"differs from an eager run.*agent\.capture=false"):
        build_learner("ddpg", CONTINUOUS, capture=True, **select_critic(critic)).update(batches)


@pytest.mark.skipif(not lowering.HAS_FAST_KERNELS, reason="torch runs every operator on this processor")
def test_wrong_kernel_in_the_backward_pass_is_detected(monkeypatch):
    rule = lowering.RULES[torch.ops.aten.threshold_backward.default]
    monkeypatch.setitem(
        lowering.RULES,
        torch.ops.aten.threshold_backward.default,
        lambda program, out, gradient, a, threshold: rule(program, out, a, gradient, threshold),
    )
    with pytest.raises(InputError, match="differs from an eager run"):
        train_on_random_data(build_learner("ddpg", CONTINUOUS))


def test_schedule_reaches_a_torch_optimiser():
    learner = build_learner(IMITATION, CONTINUOUS)
    for factor in (0.5, 0.25):
        learner.scale_learning_rates(factor)
    assert learner.optimiser.param_groups[0]["lr"] == 0.0025


def test_prioritised_replay_names_the_missing_output():
    batches = make_batches(CONTINUOUS, np.random.default_rng(0))
    with pytest.raises(InputError, match=r"Imitation\.learn to return batch\.priorities"):
        build_learner(IMITATION, CONTINUOUS).update(batches | {"importance": batches["discount"]})


@pytest.mark.skipif(not lowering.HAS_FAST_KERNELS, reason="torch runs every operator on this processor")
@pytest.mark.parametrize(
    ("name", "spaces", "expected"),
    [
        ("ddpg", CONTINUOUS, ""),
        ("td3", CONTINUOUS, ""),
        ("sac", CONTINUOUS, ""),
        ("dqn", DISCRETE, "argmax gather scatter_add"),
        ("ppo", CONTINUOUS, "_to_copy ne"),
        ("ppo", DISCRETE, "_log_softmax _log_softmax_backward_data _to_copy gather ne scatter_add"),
    ],
)
def test_only_these_operators_fall_back_to_torch(name, spaces, expected, monkeypatch):
    """A torch upgrade that decomposes an operator differently disables its lowering rule."""
    make_call, operators = tape.torch_call, set()

    def make_observed_call(op, *arguments):
        call = make_call(op, *arguments)
        return lambda: (operators.add(op.overloadpacket.__name__), call())

    monkeypatch.setattr(tape, "torch_call", make_observed_call)
    train_on_random_data(build_learner(name, spaces))
    assert " ".join(sorted(operators)) == expected
