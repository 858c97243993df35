"""Carries out one run of a sweep, and keeps its result in its folder."""

import json
import traceback
from contextlib import suppress
from typing import Any

from distrl.core.errors import InputError, RunError
from distrl.core.files import write_atomically
from distrl.report.results import SUM_PREFIX
from distrl.runtime.scoring import evaluate
from distrl.runtime.sweeps.planning import Trial
from distrl.runtime.sweeps.watchdog import enforce_env_timeout
from distrl.runtime.training import train

RESULT_FILE = "test.json"
ERROR_FILE = "error.txt"
_FORMAT = 1


def carry_out(trial: Trial, is_dedicated_process: bool = False) -> str | None:
    """Trains or resumes the run, and tests its best policy. Returns what went wrong, if anything did."""
    seed, limit = trial.settings["seed"], trial.settings["eval"]["max_episode_steps"]
    try:
        with enforce_env_timeout(trial.settings["env"]["timeout_seconds"], can_exit=is_dedicated_process):
            run = train(trial.settings, out=trial.folder, resume_if_exists=True, quiet=True)
            scores = evaluate(run.path, episodes=trial.episodes, seed=seed, max_episode_steps=limit)
        result = {
            "format": _FORMAT,
            **scores,
            "steps": run.summary["steps"],
            "seconds": run.summary["seconds"],
        }
        write_atomically(trial.folder / RESULT_FILE, json.dumps(result, indent=2).encode() + b"\n")
    except (InputError, RunError) as error:
        return str(error)
    except (Exception, SystemExit):
        return traceback.format_exc()
    return None


def note_outcome(trial: Trial, error: str | None) -> None:
    with suppress(OSError):  # The sweep shows the error too.
        if error:
            trial.folder.mkdir(parents=True, exist_ok=True)
            (trial.folder / ERROR_FILE).write_text(error, "utf-8", "replace")
        else:
            (trial.folder / ERROR_FILE).unlink(missing_ok=True)


def figures_of(trial: Trial) -> dict[str, float] | None:
    """None unless the run has finished and was tested as `trial` asks."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        result: dict[str, Any] = json.loads((trial.folder / RESULT_FILE).read_bytes())
        if result["format"] == _FORMAT and result["episodes"] == trial.episodes:
            ours = {"length": result["length_mean"], "steps": result["steps"], "seconds": result["seconds"]}
            reserved_names = (*ours, "return", "run", "finished", "seeds")
            metrics = {f"task/{n}" if n in reserved_names else n: v for n, v in result["metrics"].items()}
            sums = {SUM_PREFIX + name: value for name, value in result.get("metric_sums", {}).items()}
            return {"return": result["return_mean"]} | metrics | ours | sums
    return None
