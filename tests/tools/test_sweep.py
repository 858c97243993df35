import csv
import json
import math
import os
import signal
import socket
import statistics
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from commands import run_distrl, start_distrl, wait_until
from PIL import Image
from toys import Counting

import distrl
from distrl.acting.env_factory import EnvFactory, EnvSettings
from distrl.acting.simulator import make_simulator
from distrl.report.results import Results
from distrl.report.sweep_index import Variant
from distrl.runtime.sweeps.grid import SHIPPED, read_grid
from distrl.runtime.sweeps.planning import plan
from distrl.runtime.sweeps.ports import find_fixed_address
from distrl.runtime.sweeps.watchdog import enforce_env_timeout

QUICK = ("sarsa", "collect.envs=4", "eval.episodes=2", "stop.steps=400", "--episodes", 8, "--out", "out")
LOCAL = (*QUICK, "runner=local", "env.id=toys:Aim")
NUMBERED_ENV = """
import os, toys

def make():
    with open(f"instances-{os.getpid()}", "a") as file:
        print(os.environ["DISTRL_INSTANCE"], file=file)
    return toys.Counting()
"""


def rows_of(path):
    with Path(path).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def ages(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob("*/*/*")}


def test_the_table_holds_what_single_runs_give(command):
    status, output = command("sweep", *LOCAL, "agent.action_levels=2,9", "seed=5", "--seeds", 2)
    assert status == 0
    returns = []
    for seed in (5, 6):
        settings = {"env.id": "toys:Aim", "agent.action_levels": 9, "collect.envs": 4, "eval.episodes": 2}
        run = distrl.train(
            "sarsa", settings | {"stop.steps": 400, "runner": "local", "seed": seed}, quiet=True
        )
        returns.append(distrl.evaluate(run.path, episodes=8, seed=seed)["return_mean"])
    _, row = rows_of("out/results.csv")
    assert (row["action_levels"], row["seeds"], row["failed"]) == ("9", "2", "0")
    assert float(row["return_mean"]) == pytest.approx(statistics.mean(returns))
    assert float(row["miss_std"]) == pytest.approx(statistics.stdev(returns))
    assert [float(run["return"]) for run in rows_of("out/runs.csv")[2:]] == returns
    shown = output.partition("\n9  ")[2].split()
    assert float(shown[1]) == pytest.approx(statistics.mean(returns), abs=0.01)
    Image.open("out/curves.png").verify()


def test_a_sweep_can_grow_but_not_change(command):
    command("sweep", *LOCAL, "agent.action_levels=2,3", "--seeds", 1)
    before = ages("out")
    status, output = command("sweep", *LOCAL, "agent.action_levels=4,3,2", "--seeds", 2)
    assert status == 0
    assert "Training 4 of 6 runs" in output
    assert before.items() <= ages("out").items()
    before = ages("out")
    status, output = command("sweep", *LOCAL, "agent.action_levels=2,3", "agent.discount=0.5")
    assert status == 2
    assert "another agent.discount" in output
    assert ages("out") == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["agent.discount=0.9,1.5"], "with discount=1.5: agent.discount"),
        (["agent.discont=0.9,0.5"], "did you mean agent.discount"),
        (["agent.action_levels=3,[3,3]"], "action_levels has 2 items"),
        (["env.kwargs.wheels=2,4"], "wheels"),
        (["agent.discount=0.9,0.90"], "each once"),
        (["agent.discount=0.9,"], "empty value"),
        (["agent.discount=0.9", "agent.Discount=0.8"], "given twice"),
        (["agent.discount"], "key=value"),
        (["seed=1,2"], "--seeds"),
        (["--seeds", 0], "seeds should be"),
        (["robot.listen=127.0.0.1:1"], "simulators only"),
        (["ray.address=auto"], "ray.address"),
        ([f"env.kwargs.k{n}=1,2,3" for n in range(60)], "the limit is 10,000"),
    ],
)
def test_bad_settings_are_refused_before_anything_starts(command, arguments, cause):
    status, output = command("sweep", *QUICK, "env.id=toys:Aim", *arguments)
    assert status == 2
    assert cause in output
    assert not Path("out").exists()


def test_endless_runs_and_other_folders_are_refused(command):
    assert (
        "nothing would end"
        in command("sweep", "sarsa", "env.id=toys:Aim", "stop.steps=null", "--out", "out")[1]
    )
    Path("out").mkdir()
    Path("out/results.csv").write_text("mine")
    assert command("sweep", *LOCAL)[0] == 2
    assert Path("out/results.csv").read_text() == "mine"


def test_values_stay_text(command):
    names = ["=1+1", "@SUM(A1)", r"$\frac$", "../../up", "A", "a", "é x"]
    listed = ",".join(f"'{name}'" for name in names)
    arguments = ("runner=local", "env.id=shows:Named", f"env.kwargs.name={listed},-3", "--seeds", 1)
    assert command("sweep", *QUICK, *arguments)[0] == 0
    assert [row["name"] for row in rows_of("out/results.csv")] == ["'=1+1", "'@SUM(A1)", *names[2:], "-3"]
    assert len({str(path).lower() for path in Path("out").glob("*/seed-0")}) == len(names) + 1


def test_a_sweep_file_names_its_config_and_ties_settings_together(tmp_path):
    (tmp_path / "base.yaml").write_text("agent: {name: sarsa}")
    text = "sweep: base.yaml\nseeds: 2\na: [1, 2]\nb: [[3], [4, 4]]\nc: [5, 6]\nd: 7\ntogether: [b, a]"
    (tmp_path / "study.yaml").write_text(text)
    grid = read_grid(str(tmp_path / "study.yaml"), ["c=[1,2],'x,y'"])
    assert (grid.config, grid.seeds, grid.varied) == (str(tmp_path / "base.yaml"), 2, ["b", "c"])
    tied = ({"a": 1, "b": [3]}, {"a": 2, "b": [4, 4]})
    assert list(grid.combinations()) == [pair | {"c": c, "d": 7} for pair in tied for c in ([1, 2], "x,y")]
    with pytest.raises(distrl.InputError, match="go together"):
        list(read_grid(str(tmp_path / "study.yaml"), ["a=1,2,3"]).combinations())


@pytest.mark.parametrize("name", sorted(path.stem for path in SHIPPED.glob("*.yaml")))
def test_shipped_sweeps_pass_every_check(name, tmp_path):
    assert len(plan(read_grid(name, []), tmp_path, 1)) > 1


def test_on_ray_a_failed_run_stops_no_other(tmp_path):
    faults = ("env.id=toys:Faulty", "env.kwargs.fault=exit,raise,none", "max_restarts=0", "--seeds", 1)
    arguments = ("sweep", *QUICK, *faults, "--parallel", 2)
    result = run_distrl(*arguments, cwd=tmp_path)
    assert result.returncode == 1
    assert "2 of 3 runs failed" in result.stderr
    assert [row["failed"] for row in rows_of(tmp_path / "out/results.csv")] == ["1", "1", "0"]
    assert "process died" in (tmp_path / "out/fault=exit/seed-0/error.txt").read_text()
    assert "the gearbox jammed" in (tmp_path / "out/fault=raise/seed-0/error.txt").read_text()


def test_a_failed_run_is_tried_again(command):
    faults = ("env.id=toys:Faulty", "env.kwargs.once=failed", "max_restarts=0", "--seeds", 2)
    status, output = command("sweep", *QUICK, *faults, "runner=local")
    assert status == 1
    assert "the gearbox jammed" in output
    status, output = command("sweep", *QUICK, *faults, "runner=local")
    assert status == 0
    assert "Training 1 of 2 runs" in output
    assert not list(Path("out").glob("*/*/error.txt"))


def test_on_ray_runs_go_side_by_side_and_a_signal_saves_them(tmp_path):
    (tmp_path / "numbered.py").write_text(NUMBERED_ENV)
    endless = ("sarsa", "env.id=numbered:make", "stop.steps=1000000000", "log.every_seconds=0.1")
    runs = [tmp_path / "out/sarsa" / f"seed-{seed}" for seed in range(3)]
    with start_distrl("sweep", *endless, "--parallel", 2, "--out", "out", cwd=tmp_path) as sweep:
        try:
            wait_until(lambda: all(" steps " in log_of(run) for run in runs[:2]))
            sweep.send_signal(signal.SIGINT)
            assert sweep.wait(120) == 130
        finally:
            sweep.kill()
    for run in runs[:2]:
        summary = json.loads((run / "summary.json").read_text())
        assert summary["stopped_by"] == "SIGTERM"
        resumed = distrl.resume(run, {"stop.steps": 1, "env.id": "toys:Counting"}, quiet=True)
        assert resumed.summary["steps"] == summary["steps"] > 0
    assert not runs[2].exists()
    worker_files = [path for path in tmp_path.glob("instances-*") if path.name != f"instances-{sweep.pid}"]
    first_instances, second_instances = (set(path.read_text().split()) for path in worker_files)
    assert len(first_instances) > 16 and not first_instances & second_instances


def log_of(run):
    return (run / "train.log").read_text() if (run / "train.log").exists() else ""


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1,'1',true,'true',[1],'[1]'", [1, "1", True, "true", [1], "[1]"]),
        ("'a b','a,b'", ["a b", "a,b"]),
        ("it's,that's,(1,2),[1,2]", ["it's", "that's", (1, 2), [1, 2]]),
    ],
)
def test_each_value_has_its_own_directory_and_label(tmp_path, text, values):
    assignments = ["env.id=shows:Named", "stop.steps=1", f"env.kwargs.name={text}"]
    planned = plan(read_grid("sarsa", assignments, seeds=1), tmp_path, 1)
    trials = [trial for _, (trial,) in planned]
    assert repr([trial.settings["env"]["kwargs"]["name"] for trial in trials]) == repr(values)
    assert (
        len({trial.folder for trial in trials})
        == len({variant.label for variant, _ in planned})
        == len(values)
    )


@pytest.mark.parametrize("text", ["seeds: 2", "sweep:"])
def test_sweep_file_without_config_is_rejected(tmp_path, text):
    (tmp_path / "study.yaml").write_text(text)
    with pytest.raises(distrl.InputError, match="should name the config"):
        read_grid(str(tmp_path / "study.yaml"), [])


def test_results_have_unique_columns_and_show_non_finite_values(tmp_path):
    runs = [
        {"return": math.inf, "steps": 8, "task_sum/cost": 3},
        {"return": 1.0, "steps": 8, "task_sum/cost": 5},
    ]
    results = Results([(Variant("steps=5", {"steps": "5"}, ["a", "b"]), runs)])
    results.write_csv(tmp_path)
    row = rows_of(tmp_path / "runs.csv")[0]
    assert (row["setting/steps"], row["steps"], row["task_sum/cost"]) == ("5", "8", "3")
    assert results.table().splitlines()[-1].split() == ["5", "2", "inf", "8.00"]


def test_hung_environment_fails_only_its_own_run(command):
    faults = ("env.id=toys:Faulty", "env.kwargs.fault=hang,none", "env.timeout_seconds=1", "max_restarts=0")
    status, output = command("sweep", *QUICK, *faults, "runner=local", "--seeds", 1)
    assert status == 1
    assert "did not return in 1 s (env.timeout_seconds)" in output
    assert [row["failed"] for row in rows_of("out/results.csv")] == ["1", "0"]


def test_timeout_applies_to_each_step_and_not_to_their_sum():
    simulator = make_simulator(EnvFactory(EnvSettings("survivors:SlowAim")), 700)  # 2 ms each.
    simulator.reset(0)
    with enforce_env_timeout(1, can_exit=False):
        outcome = simulator.step(np.zeros((700, simulator.spaces.actions.size), np.float32))
    assert len(outcome.steps["reward"]) == 700


@pytest.mark.parametrize("is_port_fixed", [True, False])
def test_fixed_port_is_detected(tmp_path, monkeypatch, is_port_fixed):
    class ConnectedEnv(Counting):
        def __init__(self):
            super().__init__()
            server = servers[0 if is_port_fixed else int(os.environ["DISTRL_INSTANCE"])]
            self.close = socket.create_connection(server.getsockname()).close

    monkeypatch.setitem(
        gym.registry, "Connected-v0", gym.envs.registration.EnvSpec("Connected-v0", ConnectedEnv)
    )
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        servers = [first, second]
        ((_, trials),) = plan(read_grid("sarsa", ["env.id=Connected-v0", "stop.steps=1"]), tmp_path, 1)
        assert find_fixed_address(trials) == (
            f"127.0.0.1:{first.getsockname()[1]}" if is_port_fixed else None
        )
