"""Recording an update as a program, compiling it, and spreading its kernels over streams."""

import pickle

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

from distrl.agents.deep import flat_layout
from distrl.agents.deep.graph import arrays_of
from distrl.agents.deep.off_policy import Phase
from distrl.capture.cuda import compiler
from distrl.capture.cuda.fusion import FusedUpdate
from distrl.capture.cuda.program import Recording
from distrl.capture.cuda.scheduling import StreamScheduler

PHASE = Phase(trains_policy=True, updates_targets=True)
LEARNERS = pytest.mark.parametrize(
    ("name", "spaces"), [("td3", CONTINUOUS), ("sac", CONTINUOUS), ("dqn", DISCRETE)]
)


def make_flat_learner(name, spaces, monkeypatch):
    """Return a learner that has run some updates, and one batch for it."""
    monkeypatch.setattr(flat_layout, "FLAT_DEVICE_TYPES", ("cpu",))
    learner = build_learner(name, spaces, capture=False)
    train_on_random_data(learner)
    batches = make_batches(spaces, np.random.default_rng(1))
    prepared = learner.prepare({key: torch.from_numpy(column) for key, column in batches.items()})
    return learner, {key: column[0].clone() for key, column in prepared.items()}


@LEARNERS
def test_recording_changes_nothing_and_its_program_equals_the_update(name, spaces, monkeypatch):
    (eager, _), (learner, batch) = (make_flat_learner(name, spaces, monkeypatch) for _ in range(2))
    recording = Recording(learner.step, batch, PHASE)
    np.testing.assert_equal(arrays_of(learner), arrays_of(eager))
    program = pickle.loads(pickle.dumps(recording.program))
    for _ in range(3):
        outputs = program.run(*batch.values(), *recording.storages, rewrites=compiler._REWRITES)
        torch.testing.assert_close(outputs, list(eager.step(batch, PHASE).values()))
    assert_arrays_close(arrays_of(learner), arrays_of(eager))


def test_update_continues_unfused_if_the_compiler_fails(monkeypatch):
    learner, batch = make_flat_learner("td3", CONTINUOUS, monkeypatch)
    monkeypatch.setattr(compiler.sys, "executable", "false")
    update = FusedUpdate(learner.step)
    update.record_phase(batch, PHASE)
    update.start_compilations()
    update.load_compilations(wait=True)
    assert "exit code 1" in update.failure and not update.is_in_use
    assert update(batch, PHASE)["critic_loss"] > 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@LEARNERS
def test_fused_update_equals_the_unfused_one(name, spaces):
    fused, unfused = (build_learner(name, spaces, device="cuda", compile=flag) for flag in (True, False))
    assert_arrays_close(
        train_on_random_data(fused, batch_count=11), train_on_random_data(unfused, batch_count=11)
    )
    assert fused.captured_step.fused.is_in_use, fused.captured_step.fused.failure


@pytest.mark.parametrize("seed", range(20))
def test_scheduled_kernels_wait_for_every_conflicting_access(seed):
    rng, buffers = np.random.default_rng(seed), torch.zeros(4, 6).unbind()
    buffers = [*buffers, torch.zeros(6)]
    scheduler, stream_tails, ancestors, accesses = StreamScheduler(3), {}, [], []
    for index in range(40):
        (read, written) = ((int(rng.integers(5)), int(rng.integers(5))) for _ in range(2))
        reads, writes = ([buffers[buffer][start : start + 2]] for buffer, start in (read, written))
        stream_index, waits = scheduler.schedule_kernel(reads, writes)
        parents = [*waits, *stream_tails.get(stream_index, [])]
        ancestors.append(set(parents).union(*(ancestors[parent] for parent in parents)))
        stream_tails[stream_index] = [index]
        for earlier, (earlier_read, earlier_written) in enumerate(accesses):
            pairs = [(read, earlier_written), (written, earlier_read), (written, earlier_written)]
            if any(a[0] == b[0] and abs(a[1] - b[1]) < 2 for a, b in pairs):
                assert earlier in ancestors[index]
        accesses.append((read, written))
    assert set(stream_tails) == {0, 1, 2}


def test_independent_chains_run_on_separate_streams_until_they_join():
    source, left, right = torch.zeros(3, 4)
    scheduler = StreamScheduler(4)
    kernels = [([source], [left]), ([source], [right]), ([left], [left]), ([left, right], [source])]
    assert [scheduler.schedule_kernel(*kernel) for kernel in kernels] == [(0, []), (1, []), (0, []), (0, [1])]
