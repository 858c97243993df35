"""`python -m distrl.robot`, as a person runs it."""

import signal
import subprocess

import pytest
from commands import CLIENT_PYTHON, wait_until
from hardware import list_arguments, read_calls
from robot_rig import NO_STALLS, Relay, constant_policy, counted, journalled, robot_process, run_robot


@pytest.fixture
def diary(tmp_path):
    (tmp_path / "diary").touch()
    return tmp_path / "diary"


def hardware(diary, **kwargs):
    return [*NO_STALLS, *list_arguments(diary, **kwargs)]


@pytest.mark.parametrize(("fault", "said"), [("raise", "the gearbox jammed"), ("nan", "observation holds")])
def test_a_fault_holds_closes_and_keeps_the_earlier_steps(learner, diary, fault, said):
    code, output = run_robot(learner.pairing, "--hz", 500, *hardware(diary, fault=fault))
    assert (code, read_calls(diary)[-3:]) == (1, ["step", "hold", "close"])
    assert said in output
    assert journalled(learner.run)["after"][:, 1:].tolist() == counted(6)


@pytest.mark.parametrize(("number", "fault"), [(signal.SIGINT, "none"), (signal.SIGTERM, "hang")])
def test_a_signal_holds_and_closes_even_in_a_hung_step(learner, diary, number, fault):
    with robot_process(learner.pairing, "--hz", 200, *hardware(diary, fault=fault)) as robot:
        wait_until(lambda: read_calls(diary).count("step") >= 7)
        robot.send_signal(number)
        assert robot.wait() == 128 + number
    assert read_calls(diary)[-2:] == ["hold", "close"]
    assert run_robot(learner.pairing, "--steps", 0, "--env", "toys:Counting")[0] == 0
    assert len(journalled(learner.run)["reward"]) >= read_calls(diary).count("step") - 1


def test_a_killed_robot_sends_its_spool_when_it_starts_again(learner):
    relay = Relay(learner)
    with robot_process(relay.pairing, "--env", "toys:Counting", "--hz", 200, *NO_STALLS) as robot:
        wait_until(lambda: learner.journal.steps)
        relay.is_frozen = True
        wait_until(lambda: len(list(learner.run.rglob("*.batch"))) >= 4)
        robot.kill()
    *_, whole, _ = sorted(learner.run.rglob("*.batch"))  # The kill may have torn the last.
    spooled = sum(map(int, whole.stem.split("-")[2:]))
    relay.close()
    assert run_robot(learner.pairing, "--env", "toys:Counting", "--steps", 5)[0] == 0
    arrived = journalled(learner.run)["after"][:, 1:].tolist()
    assert arrived == counted(len(arrived) - 5) + counted(5)
    assert len(arrived) - 5 >= spooled


def test_each_reset_waits_for_a_go_ahead(learner, diary):
    with robot_process(
        learner.pairing, "--confirm-reset", *hardware(diary, length=1), stdin=subprocess.PIPE
    ) as robot:
        for episode in range(3):
            next(line for line in robot.stderr if "Press Enter" in line)
            assert read_calls(diary) == ["hold"] + ["reset", "step", "hold"] * episode
            print(file=robot.stdin, flush=True)
        robot.stdin.close()
        assert robot.wait() == 0
    assert read_calls(diary).count("reset") == 3


def test_a_learner_that_is_not_there_is_given_up_on(learner, diary):
    learner.gateway.close()
    code, output = run_robot(learner.pairing, "--link-timeout-seconds", 0.2, *hardware(diary))
    assert (code, read_calls(diary)) == (1, ["hold", "close"])
    assert "the link was down for 0.2 s" in output


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "give one pairing file"),
        (["missing.json"], "cannot read missing.json as a pairing file"),
        (["--policy", "missing"], "cannot read missing"),
        (["PAIRING", "--hz", "nan"], "hz should be above 0"),
        (["PAIRING", "--max-noise", "-1"], "max_noise should be 0 or more"),
        (["PAIRING", "--frozen-seconds", "0"], "frozen_seconds should be above 0"),
        (["PAIRING", "env.isolate=true"], "unknown setting env.isolate"),
    ],
)
def test_bad_input_is_refused_before_the_hardware_is_built(learner, diary, arguments, said):
    code, output = run_robot(*[learner.pairing if a == "PAIRING" else a for a in arguments], *hardware(diary))
    assert (code, read_calls(diary), len(output.splitlines())) == (2, [], 1)
    assert said in output


@pytest.mark.skipif(not CLIENT_PYTHON.exists(), reason="needs the environment that scripts/setup creates")
def test_client_distribution_learns_and_runs_saved_policy_on_python_310(learner, tmp_path):
    light = {"python": CLIENT_PYTHON, "cwd": tmp_path}
    heavy = "('torch', 'ray', 'numba', 'pydantic', 'yaml', 'cryptography')"
    search = f"import importlib.util as u; raise SystemExit(any(map(u.find_spec, {heavy})))"
    assert subprocess.run([light["python"], "-c", search], env={}).returncode == 0
    code, output = run_robot(learner.pairing, "--env", "toys:Counting", "--steps", 12, **light)
    assert code == 0, output
    assert journalled(learner.run)["after"][:, 1:].tolist() == counted(12)
    constant_policy().save(tmp_path / "saved")
    code, output = run_robot("--policy", "saved", "--env", "toys:Counting", "--steps", 5, **light)
    assert (code, "Episode 1 returned 15" in output) == (0, True)
