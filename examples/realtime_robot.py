"""A simulated robot that behaves like a real one: its time never stops, its sensors are noisy, and its
motor answers late. The arm hangs on a spring, and should point at a target.

    distrl train robot-pendulum --out runs/arm
    python -m distrl.robot runs/arm/pairing.json --env examples.realtime_robot:Arm
"""

import math
import time
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np

TICK_SECONDS = 0.002
END_STOP = 1.2  # Radians. Beyond it, a safety layer lets the motor push only inwards.


class Arm(gym.Env):
    observation_space = gym.spaces.Box(
        -np.float32([2, 10, 1]), np.float32([2, 10, 1])
    )  # Angle, speed, target.
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, hz: float = 50, delay_seconds: float = 0.01, noise: float = 0.01) -> None:
        self.period, self.delay, self.noise = 1 / hz, delay_seconds, noise
        self.angle = self.speed = self.torque = 0.0
        self.commands: deque[tuple[float, float]] = deque()  # When each will reach the motor, and its torque.
        self.simulated_until = time.monotonic()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.target, self.steps = self.np_random.uniform(-1, 1), 0
        self.next_reading = time.monotonic()
        return self.read_sensors(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        torque = 0.0 if abs(self.angle) > END_STOP and action[0] * self.angle > 0 else float(action[0])
        self.commands.append((time.monotonic() + self.delay, torque))
        observation = self.read_sensors()
        self.steps += 1
        miss = abs(float(observation[0]) - self.target)
        return observation, -miss, False, self.steps == 100, {"executed_action": [torque], "miss": miss}

    def hold(self) -> None:
        """Having this method marks the class as hardware. The watchdog may call it from another thread."""
        self.commands.append((time.monotonic() + self.delay, 0.0))

    def read_sensors(self) -> np.ndarray:
        """Waits for the next reading, which is what sets this robot's pace."""
        self.next_reading = max(self.next_reading + self.period, time.monotonic())
        time.sleep(max(0.0, self.next_reading - time.monotonic()))
        self.catch_up()
        angle, speed = self.np_random.normal([self.angle, self.speed], [self.noise, 10 * self.noise])
        return np.float32([angle, speed, self.target])

    def catch_up(self) -> None:
        now = time.monotonic()
        while self.simulated_until < now:
            while self.commands and self.commands[0][0] <= self.simulated_until:
                self.torque = self.commands.popleft()[1]
            self.speed += TICK_SECONDS * (40 * self.torque - 20 * math.sin(self.angle) - 5 * self.speed)
            self.angle += TICK_SECONDS * self.speed
            self.simulated_until += TICK_SECONDS
