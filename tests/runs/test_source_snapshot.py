"""A process that starts later in a run imports the code that the run started with."""

import sys
from contextlib import closing

import pytest

from distrl.acting.env_factory import EnvFactory
from distrl.acting.simulator import make_simulator
from distrl.core.importing import import_attribute
from distrl.runtime.config.loading import load_config
from distrl.runtime.runners.opening import open_runner
from distrl.runtime.runners.runner import Placement

TASK_SOURCE = """
from pathlib import Path
import gymnasium

class Task(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-99, 99, (1,))

    def reset(self, *, seed=None, options=None):
        from edited_helper import OFFSET
        return [1 + OFFSET + int(Path(__file__).with_name("data.txt").read_text())], {}
"""


@pytest.mark.parametrize("overrides", [{"runner": "processes"}, {"runner": "local", "env.isolate": True}])
def test_new_process_ignores_edits_made_after_run_started(tmp_path, monkeypatch, overrides):
    sources = {"edited_task.py": TASK_SOURCE, "edited_helper.py": "OFFSET = 1 + 1", "data.txt": "4"}
    for name, text in sources.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    task_class = import_attribute("edited_task:Task")
    config = load_config("sarsa", overrides | {"env.id": "edited_task:Task"})
    try:
        with open_runner(config) as runner:
            for name, text in sources.items():
                (tmp_path / name).write_text(text.replace("1 + ", "30 + "))
            if config.env.isolate:
                with closing(make_simulator(EnvFactory(config.env), 1)) as simulator:
                    observation = simulator.reset(0)["vector"][0]
            else:
                host, replies = runner.start(Placement("collector")), []
                runner.call(host, "build", (task_class,), bool)
                runner.call(host, "reset", (), replies.append)
                while not replies:
                    runner.wait(1)
                runner.stop(host)
                observation = replies[0][0]
    finally:
        del sys.modules["edited_task"]
    assert list(observation) == [7]
