"""Environments that take the robot benchmark's measurements from inside the robot's process."""

import array
import json
import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

from distrl.robot import loop
from distrl.robot.client import Robot


class Tally(gym.Env):
    """Observes which life of the robot this is and the step's number, and writes down each step it takes."""

    observation_space = gym.spaces.Box(0, 1e6, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, life: int, log: str) -> None:
        self.life, self.count, self.log = life, 0, os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def reset(self, *, seed=None, options=None):
        return np.float32([self.life, self.count]), {}

    def step(self, action):
        self.count += 1
        os.write(self.log, f"{self.life} {self.count} {time.monotonic()}\n".encode())
        return np.float32([self.life, self.count]), 0.0, False, self.count % 100 == 0, {}


class Stopwatch(gym.Env):
    """Costs nothing itself. Between two of its steps, all but the sleep is distrl's share."""

    observation_space = gym.spaces.Box(-1, 1, (17,))
    action_space = gym.spaces.Box(-1, 1, (6,))

    def __init__(self, out: str) -> None:
        self.out, self.observation = Path(out), np.random.default_rng(0).uniform(-1, 1, 17).astype(np.float32)
        self.shares, self.times, self.versions = array.array("d"), array.array("d"), array.array("q")
        self.left_at = self.slept = 0.0
        wait, step = loop.Pace.wait, Robot.step

        def timed_wait(pace: loop.Pace) -> int:
            began = time.monotonic()
            missed = wait(pace)
            self.slept = time.monotonic() - began
            return missed

        def noted_step(robot: Robot, *outcome, **named):
            self.robot = robot
            return step(robot, *outcome, **named)

        loop.Pace.wait, Robot.step = timed_wait, noted_step

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        now = time.monotonic()
        if self.times:
            self.shares.append(now - self.left_at - self.slept)
        self.times.append(now)
        self.versions.append(self.robot.status()["version"])
        self.observation[0] = len(self.times) % 2
        self.left_at = time.monotonic()
        return self.observation, 0.0, False, len(self.times) % 1000 == 0, {}

    def hold(self) -> None:
        """Makes this hardware, so that the watchdog and every check are measured too."""

    def close(self) -> None:
        peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
        figures = {name: getattr(self, name).tolist() for name in ("shares", "times", "versions")}
        self.out.write_text(json.dumps(figures | self.robot.status() | {"peak_kb": int(peak.split()[1])}))
