"""Runs seeded random sequences of training, kills, overrides and file damage, and checks the best policy.

    python tests/support/fault_injection.py FIRST_SEED SEQUENCE_COUNT

Each command runs in a fork of this process, so a kill is real and costs no imports.
"""

import errno
import itertools
import os
import random
import shutil
import signal
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

from scripted import SCRIPTED, read_action

import distrl
from distrl.core.snapshot import Snapshot

COMMANDS_PER_SEQUENCE = 8
CONFIG = SCRIPTED | {
    "agent.noise": 0.4,
    "agent.action": 0.0,
    "checkpoint.every_seconds": 1e-9,  # At every turn of the loop, so that the clock decides nothing.
    "checkpoint.keep_policies": 3,
    "log.every_seconds": 1e9,
    "eval.every_steps": 16,
    "max_restarts": 1,
}
FAULTS = [
    None,
    "SIGKILL",
    "SIGKILL",
    "SIGKILL",
    "SIGHUP",
    "SIGTERM",
    "full disk",
    "environment",
    "divergence",
]
EXIT_CODES = {"completed": 0, "error": 1, "needs flag": 2, "interrupted": 3, "bug": 4}


def install_fault(fault, run_directory, operation_count):
    """Trigger `fault` just before the process makes its change number `operation_count` in the directory."""
    operation_indices = itertools.count()

    def on_audit_event(event, arguments):
        is_allocation = event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        is_change = is_allocation or event in ("os.rename", "os.remove", "shutil.rmtree")
        if not is_change or not str(arguments[0]).startswith(f"{run_directory}/"):
            return
        index = next(operation_indices)
        if fault == "full disk" and index >= operation_count and is_allocation:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if fault.startswith("SIG") and index == operation_count:
            os.kill(os.getpid(), getattr(signal, fault))

    sys.addaudithook(on_audit_event)


def run_in_fork(command):
    """Return a key of EXIT_CODES, or "killed"."""
    if process_id := os.fork():
        exit_code = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
        return "killed" if exit_code < 0 else list(EXIT_CODES)[exit_code]
    outcome = "bug"
    try:
        command()
        outcome = "completed"
    except KeyboardInterrupt:
        outcome = "interrupted"
    except Exception as error:
        if isinstance(error, distrl.RunError) or "No space left" in str(error):
            outcome = "error"
        elif isinstance(error, distrl.InputError) and "--allow-data-loss" in str(error):
            outcome = "needs flag"
        else:
            traceback.print_exc()
    finally:
        os._exit(EXIT_CODES[outcome])


class Sequence:
    """The check uses only the policy's weights and the known reward, not the scores that the run stored."""

    def __init__(self, seed, directory):
        self.rng, self.log = random.Random(seed), []
        self.run_directory, self.failure_file = directory / "run", directory / "failure"
        self.config = CONFIG | {
            "env.kwargs.failure_file": str(self.failure_file),
            "env.kwargs.failure_step": 20,
        }
        self.config["eval.source"] = self.rng.choice(["simulator", "simulator", "none"])
        self.target, self.stop_steps = 0.5, 0
        self.best = None  # The last content of policy.msgpack: its action and its origin.
        self.has_damage = False

    def run(self):
        for _ in range(COMMANDS_PER_SEQUENCE):
            # Two damaged files may be a policy and its only copy, so a resume has to repair each first.
            if self.best and not self.has_damage and self.rng.random() < 0.5:
                self.damage_file()
            self.run_command(self.rng.choice(FAULTS))
        self.run_command(None)
        assert self.log[-1][0] == "completed"
        assert (
            len(list(self.run_directory.glob("policies/step-*.msgpack")))
            <= CONFIG["checkpoint.keep_policies"]
        )

    def damage_file(self):
        rng, directory = self.rng, self.run_directory
        pattern = rng.choice(["policy.msgpack", "*", "policies/*", "checkpoints/**/*", "checkpoints"])
        paths = sorted(
            path for path in directory.glob(pattern) if path.is_file() or path.name == "checkpoints"
        )
        if not paths:
            return
        path, kind = rng.choice(paths), rng.choice(["delete", "truncate", "flip"])
        data = bytearray(b"" if path.is_dir() else path.read_bytes())
        if path.is_dir():
            shutil.rmtree(path)
        elif kind == "delete" or not data:
            path.unlink()
        elif kind == "truncate" or path.name == "config.yaml":  # A flipped bit in a config is an edit.
            path.write_bytes(data[: rng.randrange(len(data))])
        else:
            data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
            path.write_bytes(data)
        self.has_damage = True
        self.log.append(("damaged", kind, str(path.relative_to(directory))))

    def choose_overrides(self, fault):
        rng = self.rng
        self.stop_steps += rng.choice([0, 24, 48]) if self.stop_steps else 48
        if rng.random() < 0.2:
            self.target = rng.choice([0.5, -0.5])
        overrides = {
            "stop.steps": self.stop_steps,
            "env.kwargs.target": self.target,
            "agent.diverge_at_update": rng.randrange(self.stop_steps) if fault == "divergence" else 10**9,
        }
        options = {
            "agent.action": [-1.0, 0.0, 0.5],
            "eval.source": ["none", "simulator"],
            "eval.episodes": [2, 4],
            "replay.capacity": [32, 4096],
            "replay.shards": [1, 2],
            "seed": [1, 2],
        }
        return overrides | {key: rng.choice(values) for key, values in options.items() if rng.random() < 0.25}

    def run_command(self, fault):
        overrides, operation_count = self.choose_overrides(fault), self.rng.randrange(120)
        is_plain_resume = self.best and self.rng.random() < 0.5
        self.failure_file.unlink(missing_ok=True)
        if fault == "environment":
            self.failure_file.touch()

        def train(allow_data_loss):
            if fault:
                install_fault(fault, self.run_directory, operation_count)
            options = {"allow_data_loss": allow_data_loss, "quiet": True}
            if is_plain_resume:
                distrl.resume(self.run_directory, overrides, **options)
            else:
                distrl.train(self.config, overrides, out=self.run_directory, resume_if_exists=True, **options)

        for allow_data_loss in (False, True):
            outcome = run_in_fork(lambda allow_data_loss=allow_data_loss: train(allow_data_loss))
            self.log.append((outcome, fault, operation_count, overrides))
            if outcome != "needs flag":
                break
        assert outcome not in ("bug", "needs flag")
        assert fault or outcome == "completed"
        self.has_damage &= outcome != "completed"
        self.check_best_policy(is_required=outcome == "completed" or (self.best and not self.has_damage))

    def check_best_policy(self, is_required):
        try:
            action, origin = read_action(self.run_directory), Snapshot.load(self.run_directory).origin
        except distrl.InputError:
            assert not is_required, "policy.msgpack is lost"
            return
        if self.best:
            previous_action, previous_origin = self.best
            if "scores" in origin:
                assert abs(action - self.target) <= abs(previous_action - self.target) + 1e-6, (
                    action,
                    self.best,
                )
            else:
                assert "scores" not in previous_origin, "an unscored policy replaced a scored one"
                assert origin["updates"] >= previous_origin["updates"], (origin, previous_origin)
        self.best = action, origin


def run_sequences(seeds):
    counts = Counter()
    with tempfile.TemporaryDirectory() as directory:  # Imports and compiles what the forks need.
        distrl.train(CONFIG, out=directory, quiet=True)
    for seed in seeds:
        with tempfile.TemporaryDirectory() as directory:
            sequence = Sequence(seed, Path(directory))
            try:
                sequence.run()
            except AssertionError:
                print(f"seed {seed} failed after:", *sequence.log, sep="\n")
                traceback.print_exc(file=sys.stdout)
                counts["failed sequences"] += 1
            counts.update(entry[0] for entry in sequence.log)
    print(f"{len(seeds)} sequences: {dict(counts)}")
    return counts["failed sequences"]


if __name__ == "__main__":
    first_seed, sequence_count = map(int, sys.argv[1:])
    sys.exit(bool(run_sequences(range(first_seed, first_seed + sequence_count))))
