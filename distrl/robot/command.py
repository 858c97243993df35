"""`python -m distrl.robot`. It exits with 0 when done, 2 for bad input, 128 + a signal, and otherwise 1."""

import argparse
import gc
import json
import logging
import operator
import os
import queue
import select
import sys
import termios
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import fields
from logging.handlers import QueueHandler, QueueListener
from pathlib import Path
from typing import Any

import gymnasium as gym

from distrl.acting.env_factory import EnvFactory, EnvSettings
from distrl.acting.hardware import find_hold
from distrl.core.errors import InputError, RunError
from distrl.core.snapshot import Snapshot
from distrl.robot import signals
from distrl.robot.client import Robot
from distrl.robot.command_signals import CommandSignals
from distrl.robot.loop import check_hz, describe, drive
from distrl.robot.options import Options
from distrl.robot.pairing import Pairing

_ENV_KEYS = ("env.action_bounds", "env.action_repeat")
# How long the control loop can be kept waiting by our other threads. Python's default is 5 ms.
_SWITCH_SECONDS = 0.0002

log = logging.getLogger("distrl.robot")


def main() -> int:
    given = _parser().parse_intermixed_args()
    # A terminal behind bad Wi-Fi can block, so only a thread of its own writes to it.
    records: queue.SimpleQueue = queue.SimpleQueue()
    listener = QueueListener(records, logging.StreamHandler())
    log.addHandler(QueueHandler(records))
    log.setLevel(logging.INFO)
    log.propagate = False
    listener.start()
    try:
        return _run(given)
    except (InputError, RunError) as error:
        log.error("error: %s", error)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    finally:
        listener.stop()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m distrl.robot",
        usage="%(prog)s (PAIRING_FILE | --policy FILE) --env ENV [options] [env.kwargs.KEY=VALUE ...]",
        description="Act on a robot: learn from a remote learner, or run a saved policy.",
    )
    add = parser.add_argument
    add("words", nargs="*", help=argparse.SUPPRESS)
    add("--env", required=True, help="a Gymnasium id, module:Id-v0 or module:factory")
    add("--policy", metavar="FILE", help="run this policy file or run folder, with no learner")
    add("--hz", type=float, help="steps per second, or inf (default: the environment's own pace)")
    add("--steps", type=int, help="stop after this many steps")
    add("--confirm-reset", action="store_true", help="hold and wait for Enter before each reset")
    add("--swap-between-episodes", action="store_true", help="keep one policy for a whole episode")
    add("--rejoin", action="store_true", help="move again when a link that timed out comes back")
    for name, meaning in {
        "max_noise": "how far exploration may leave the best action, whose range is 2 wide",
        "max_change": "how far an action may change in one step, in the same units",
        "link_timeout_seconds": "hold when the link has been down this long",
        "offline_seconds": "without a learner for this long, stop exploring and begin no episode",
        "reset_timeout_seconds": "hold and exit when reset(), hold() or close() takes this long",
        "range_margin": "stop when a reading is outside its space by this many times its range",
        "frozen_seconds": "hold when the whole observation stays identical this long",
        "period_tolerance": "the allowed relative difference from the policy's control period",
        "spool_megabytes": "the most that the spool may hold",
    }.items():
        default = getattr(Options, name)
        add(
            f"--{name.replace('_', '-')}",
            type=float,
            default=default,
            metavar="X",
            help=f"{meaning} ({default:g})",
        )
    add(
        "--step-timeout-seconds",
        type=float,
        metavar="X",
        help="hold when a step takes this long, and exit 2 s later (default: 3 periods, at least 0.1)",
    )
    add("--allow-no-hold", action="store_true", help="accept hardware that has no hold()")
    add("--spool", metavar="FOLDER", help="where unsent steps wait (default: beside the pairing file)")
    add("--name", help="what the learner calls this robot (default: the host's name)")
    add("--seed", type=int, help="of the exploration and the first reset")
    return parser


def _run(given: argparse.Namespace) -> int:
    assignments = [word for word in given.words if word.startswith("env.") and "=" in word]
    files = [word for word in given.words if word not in assignments]
    if len(files) + (given.policy is not None) != 1:
        extra = f", not {' '.join(files)}" if files else ""
        raise InputError(
            f"give one pairing file or --policy FILE, and settings as env.kwargs.KEY=VALUE{extra}"
        )
    options = Options(**{field.name: getattr(given, field.name) for field in fields(Options)})
    pairing = files[0] if files else None
    _check_before_building(given, pairing)
    factory = EnvFactory(_env_settings(given.env, assignments))
    command_signals = CommandSignals()
    signals.add_listener(command_signals, overrides_handlers=True)
    env = factory.make()
    signals.add_listener(command_signals, overrides_handlers=True)  # Its libraries may have set handlers.
    with ExitStack() as stack:
        robot = _create_robot(factory, env, pairing, given.policy, options)
        command_signals.is_building = False
        if command_signals.number:
            robot.watchdog.request_stop(command_signals.number)
        stack.callback(lambda: log.info("Stopped: %s", describe(robot)))
        stack.callback(robot.close)
        stack.callback(_close_env, env, robot)  # First, as the spool may take long to drain.
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.freeze()  # A full collection then has little to look through, and misses no deadline.
        try:
            drive(env, robot, given.hz, given.steps, _ask_to_reset if given.confirm_reset else None)
        except InputError:
            raise
        except Exception as error:
            raise factory.failure("on the robot") from error
        state = robot.state
    if state == "link down":
        raise RunError(
            f"the link was down for {options.link_timeout_seconds:g} s, or the learner was blocked"
        )
    if state == "run ended":
        log.info("The run has ended")
    return 128 + command_signals.number if command_signals.number else 0


def _create_robot(
    factory: EnvFactory, env: gym.Env, pairing: str | None, policy: str | None, options: Options
) -> Robot:
    """Hold `env`, and also close it if the robot is rejected."""
    hold = find_hold(env)
    with ExitStack() as cleanup:
        cleanup.callback(env.close)
        try:
            spaces = factory.spaces(env.observation_space, env.action_space)
        except Exception:
            if hold:
                hold()
            raise
        robot = Robot(spaces, pairing, policy=policy, options=options, hold=hold)
        cleanup.pop_all()
    return robot


def _close_env(env: gym.Env, robot: Robot) -> None:
    robot.watchdog.release_hardware()
    robot.watchdog.set_long_deadline("close()")
    env.close()


def _check_before_building(given: argparse.Namespace, pairing: str | None) -> None:
    """Building an environment may power its motors, so what can be refused without it is refused first."""
    check_hz(given.hz)
    if given.steps is not None and given.steps < 0:
        raise InputError("steps should be 0 or more")
    if pairing:
        Pairing.read(Path(pairing))
    else:
        Snapshot.load(given.policy)


def _env_settings(env_id: str, assignments: list[str]) -> EnvSettings:
    settings: dict[str, Any] = {"kwargs": {}}
    for assignment in assignments:
        key, _, text = assignment.partition("=")
        *groups, name = key.split(".")[1:]
        if groups[:1] != ["kwargs"] and key not in _ENV_KEYS:
            raise InputError(
                f"unknown setting {key}: a robot takes env.kwargs.KEY, {' and '.join(_ENV_KEYS)}"
            )
        value: Any = text
        with suppress(ValueError):
            value = json.loads(text.lower() if text.lower() in ("true", "false", "null") else text)
        table = settings
        for group in groups:
            table = table.setdefault(group, {})
            if not isinstance(table, dict):
                raise InputError(f"{key} lies inside a setting that already has a value")
        table[name] = value
    try:
        if "action_bounds" in settings:
            low, high = map(float, settings["action_bounds"])
            settings["action_bounds"] = low, high
        operator.index(settings.get("action_repeat", 1))
        return EnvSettings(env_id, **settings)
    except (ValueError, TypeError) as error:
        raise InputError(
            "env.action_bounds should be a rising [LOW,HIGH], and env.action_repeat 1 or more"
        ) from error


def _ask_to_reset(stop_waiting: Callable[[], bool]) -> bool:
    """False if the input has ended."""
    if sys.stdin.isatty():
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # An Enter from before the question is no answer to it.
    log.info("Press Enter to reset the robot and begin an episode")
    while not stop_waiting():
        if select.select([sys.stdin], [], [], 0.05)[0]:
            key = os.read(sys.stdin.fileno(), 1)
            if key in (b"", b"\n"):
                return bool(key)
    return False
