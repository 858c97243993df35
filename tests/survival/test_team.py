"""Supervision, with a runner whose replies and clock the test controls."""

import pickle
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from distrl.core.errors import InputError, RunError
from distrl.runtime import team as team_module
from distrl.runtime.ledger import Ledger
from distrl.runtime.runners.host import Host
from distrl.runtime.runners.runner import Failure, Placement
from distrl.runtime.team import Role, Team

DEATH = Failure("died", RunError("it is gone"))


class ScriptedCluster:
    wait_seconds = 30.0

    def __init__(self):
        self.now, self.lost, self.pending, self.sent = 0.0, frozenset(), [], []

    def start(self, placement):
        return placement.kind

    def call(self, host, method, args, reply, bulky=False):
        self.pending.append((host, reply))
        self.sent.append(method)

    def answer(self, result=None, kinds=("collector", "shard", "learner")):
        for host, reply in [call for call in self.pending if call[0] in kinds]:
            self.pending.remove((host, reply))
            reply(result)

    def wait(self, seconds):
        self.now += seconds

    def stop(self, host):
        pass

    def shortage(self, kind):
        return "too few CPUs"

    def lost_nodes(self):
        return self.lost


class ScriptedMonitoredCluster(ScriptedCluster):
    def __init__(self):
        super().__init__()
        self.nodes, self.messages, self.is_head_lost = Mock(), [], False
        self.nodes.exclude_node.return_value = None

    def check_head(self):
        if self.is_head_lost:
            raise RunError("the head is lost")


@pytest.fixture
def team(monkeypatch):
    runner = ScriptedMonitoredCluster()
    monkeypatch.setattr(team_module, "time", SimpleNamespace(monotonic=lambda: runner.now))
    return Team(runner, Ledger(print), max_restarts=2)


def hire(team, kind, **options):
    return Role(team, Placement(kind), lambda: list, **options)


def work_and_die(role, team, seconds):
    team.runner.answer()
    team.wait(seconds)
    for result in (None, DEATH):
        role.call("step")
        team.runner.answer(result)
    team.wait()


def test_a_part_that_always_hangs_ends_the_run_however_long_its_time_out(team):
    role = hire(team, "collector", timeout_seconds=1000)
    with pytest.raises(RunError, match="failed 3 times: no answer came in 1000 s"):
        for _ in range(3):
            team.runner.answer()
            role.call("step")
            team.wait(1001)


def test_failures_far_apart_are_forgiven(team):
    role = hire(team, "collector")
    for _ in range(10):
        work_and_die(role, team, 400)
    assert team.ledger.events == {"collector_restarts": 10}
    with pytest.raises(RunError, match="failed 3 times"):
        work_and_die(role, team, 1)


def test_lost_nodes_are_not_held_against_a_part(team):
    role = hire(team, "collector")
    for node in range(10):
        work_and_die(role, team, 1)
        team.runner.lost |= {node}
    assert team.ledger.events == {"collector_restarts": 10}


def test_a_shard_takes_no_other_call_until_it_is_whole_even_if_lost_meanwhile(team):
    def restore():
        role.prepare((method, None, bool) for method in ("put_page", "put_page", "set_state"))

    runner, outcomes = team.runner, []
    role = hire(team, "shard", restore=restore)
    work_and_die(role, team, 1)
    for result in (None, DEATH):
        role.call("add", otherwise=lambda: outcomes.append("lost"))
        runner.answer(result)
        team.wait()
    runner.sent.clear()
    role.call("add", then=outcomes.append)
    while not role.idle:
        runner.answer("done")
        team.wait()
    assert runner.sent == ["put_page", "put_page", "set_state", "add"]
    assert outcomes == ["lost", "lost", "done"]


def test_a_slow_start_is_no_shortage_but_a_standstill_is(team):
    hire(team, "collector", timeout_seconds=1), hire(team, "shard")
    team.wait(100)
    team.runner.answer(kinds=["shard"])
    team.wait(5)
    assert not team.ledger.events
    for _ in range(4):
        team.wait(6)
    assert team.ledger.events == {"shortages": 1}
    with pytest.raises(InputError, match=r"no place for 1 of 1 collectors in 30 s.*too few CPUs"):
        team.wait(6)


def test_a_run_under_way_waits_for_a_place_as_long_as_it_takes(team):
    role = hire(team, "collector", timeout_seconds=10)
    team.ledger.steps = 5
    work_and_die(role, team, 1)
    team.wait(10_000)
    team.runner.answer()
    assert role.idle
    assert team.ledger.events == {"collector_restarts": 1, "shortages": 1}


@pytest.mark.parametrize("kind", ["learner", "collector"])
def test_input_error_subclass_ends_run_without_restart(team, kind):
    class DeviceMemoryError(InputError):
        def __init__(self, byte_count, device):
            super().__init__(f"{device} cannot allocate {byte_count} bytes")

    def allocate():
        raise DeviceMemoryError(8, "cuda")

    hire(team, kind)
    team.runner.answer(pickle.loads(pickle.dumps(Host().call("build", False, allocate))))
    with pytest.raises(InputError, match=r"^cuda cannot allocate 8 bytes$"):
        team.wait()
    assert not team.ledger.events


def test_learner_can_be_saved_after_collectors_end_run(team):
    collectors, learner = [hire(team, "collector") for _ in range(2)], hire(team, "learner")
    team.runner.answer()
    for collector in collectors:
        collector.fail(Failure("raised", InputError("invalid observation")))
    with pytest.raises(InputError):
        team.wait()
    states = []
    learner.call("get_state", then=states.append)
    team.runner.answer("weights")
    team.wait()
    assert states == ["weights"]
    assert collectors[0].ask("get_state") is None


@pytest.mark.parametrize("error", [RunError("no module named mujoco"), InputError("cannot build")])
def test_fatal_failure_restarts_on_another_node_if_its_node_is_excluded(team, error):
    team.max_restarts, nodes = 0, team.runner.nodes
    role = hire(team, "collector")
    nodes.exclude_node.return_value = "the node b"
    team.runner.answer(Failure("raised", error))
    team.wait()
    assert team.ledger.events == {"node_exclusions": 1, "collector_restarts": 1}
    nodes.avoid_unreachable_node.assert_not_called()
    team.runner.answer()
    nodes.record_success.assert_not_called()
    nodes.exclude_node.return_value = None
    with pytest.raises(RunError, match="it is gone"):
        work_and_die(role, team, 1)
    nodes.record_success.assert_called_once()


def test_head_loss_is_raised_and_leaves_limited_time_to_save(team):
    role = hire(team, "collector")
    team.runner.is_head_lost = True
    with pytest.raises(RunError, match="head is lost"):
        team.runner.answer(DEATH)
        team.wait()
    team.wait(5)
    assert (team.ledger.events, role.replacements) == ({"head_losses": 1}, 0)
    with pytest.raises(RunError, match="head is lost"):
        team.wait(30)
