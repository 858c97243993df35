"""The control flow around CUDA graphs, on a CPU: stand-ins replace only the graph, streams and compiler."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from learners import CONTINUOUS, assert_arrays_close, build_learner, train_on_random_data

from distrl.agents.deep import flat_layout, graph
from distrl.capture import CapturedUpdate, Fusion, update
from distrl.capture.cuda import compiler, forking, fusion
from distrl.capture.recording import run_detached


class Stream:
    def wait_stream(self, stream):
        pass

    def wait_event(self, event):
        pass

    def record_event(self):
        pass


class InterpretedCompilation:
    is_finished = True
    rewrites = compiler._REWRITES

    def __init__(self, program):
        self._program = program

    def load_function(self):
        return partial(self._program.run, rewrites=self.rewrites)


@pytest.fixture
def captures(monkeypatch):
    """The phases and stream count of each graph that was captured."""
    captured = []

    def capture_graph(function, batches, phases, stream_count, origin):
        captured.append((phases, stream_count))

        def replay():
            with forking.fork_streams([Stream() for _ in range(stream_count)]):
                return run_detached(function, batches, phases)

        return replay

    monkeypatch.setattr(update, "capture_graph", capture_graph)
    monkeypatch.setattr(update, "_GRAPH_DEVICE_TYPES", ("cpu",))
    monkeypatch.setattr(flat_layout, "FLAT_DEVICE_TYPES", ("cpu",))
    monkeypatch.setattr(fusion, "Compilation", InterpretedCompilation)
    monkeypatch.setattr(torch.cuda, "current_stream", Stream)
    monkeypatch.setattr(torch.cuda, "Stream", Stream)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    return captured


def train_with_graphs(name, selected_fusion):
    """Train in launches of 4 updates, check the result against an eager run, and return the learner."""
    learner = build_learner(name, CONTINUOUS)
    options = replace(learner.tuning.capture_options, updates_per_launch=4, stream_count=3)
    learner.captured_step = CapturedUpdate(learner.step, learner.device, options)
    learner.tuning.select_fusion = lambda _: selected_fusion
    actual = train_on_random_data(learner, batch_count=5)
    assert_arrays_close(
        actual, train_on_random_data(build_learner(name, CONTINUOUS, capture=False), batch_count=5)
    )
    return learner


@pytest.mark.parametrize(
    ("name", "selected_fusion", "expected"),
    [
        ("td3", Fusion.PREPARE, False),
        ("td3", Fusion.WHEN_READY, True),
        ("sac", Fusion.WAIT, True),
        ("ppo", Fusion.WAIT, True),
    ],
)
def test_grouped_and_fused_launches_equal_eager_updates(name, selected_fusion, expected, captures):
    fused = train_with_graphs(name, selected_fusion).captured_step.fused
    assert (fused.is_in_use, fused.failure) == (expected, None)
    assert {len(phases) for phases, _ in captures} == {1, 4} or name == "ppo"


def test_wrong_fused_kernel_never_reaches_the_weights_and_is_given_up(captures, monkeypatch):
    monkeypatch.setattr(InterpretedCompilation, "rewrites", {"aten.relu.default": torch.tanh})
    monkeypatch.setattr("distrl.capture.verification._MAX_CONSECUTIVE_MISMATCHES", 2)
    fused = train_with_graphs("td3", Fusion.WAIT).captured_step.fused
    assert not fused.is_in_use and "differs from an eager run" in fused.failure


def test_failed_capture_is_repeated_on_one_stream(captures, monkeypatch):
    capture_graph = update.capture_graph

    def fail_if_forked(function, batches, phases, stream_count, origin):
        if stream_count > 1:
            raise torch.OutOfMemoryError
        return capture_graph(function, batches, phases, stream_count, origin)

    monkeypatch.setattr(update, "capture_graph", fail_if_forked)
    train_with_graphs("td3", Fusion.SKIP)
    assert {stream_count for _, stream_count in captures} == {1}


def test_unrolled_lstm_equals_torchs(monkeypatch):
    def run_cell(input_gates, hidden_gates, cell, *biases):
        """Torch has this kernel only for CUDA."""
        entry, forget, candidate, output = (input_gates + hidden_gates + sum(biases)).chunk(4, dim=1)
        cell = forget.sigmoid() * cell + entry.sigmoid() * candidate.tanh()
        return output.sigmoid() * cell.tanh(), cell, None

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu":
        monkeypatch.setattr(torch.ops.aten, "_thnn_fused_lstm_cell", run_cell)
    lstm, sequence = torch.nn.LSTM(3, 5), torch.randn(6, 2, 3)
    expected = lstm(sequence)[0].detach()
    actual = graph._unroll_lstm(lstm.to(device), sequence.to(device))
    np.testing.assert_allclose(actual.numpy(force=True), expected, atol=1e-5)
