"""A callback-driven program, such as a ROS node, that learns through `Robot.step`.

    distrl train robot-pendulum --out runs/wheel
    python examples/callback_robot.py runs/wheel/pairing.json

`SpeedController` is the part to copy. Under ROS, `on_speed` is a subscription's callback, `publish` is a
publisher's method, and `spin` is `rclpy.spin`.
"""

import logging
import random
import sys
import time
from collections.abc import Callable

from gymnasium.spaces import Box

from distrl.robot import Robot, Spaces

SPACES = Spaces.of(observation_space=Box(-2, 2, (2,)), action_space=Box(-1, 1, (1,)))
EPISODE_STEPS = 50


class SpeedController:
    """Brings a wheel to a speed that changes with each episode."""

    def __init__(self, robot: Robot, publish: Callable[[float], None]) -> None:
        self.robot, self.publish = robot, publish
        self.wanted, self.steps = 0.0, 0

    def on_speed(self, speed: float) -> None:
        reward, is_over = -abs(speed - self.wanted), self.steps == EPISODE_STEPS
        action = self.robot.step([speed, self.wanted], reward, truncated=is_over)
        if action is None:  # The episode is over, no policy has come yet, or the robot has to stop.
            self.wanted, self.steps = random.uniform(-1, 1), 0
        else:
            self.publish(float(action[0]))
            self.steps += 1


class Wheel:
    """Stands in for the hardware and its middleware."""

    speed = voltage = 0.0

    def set_voltage(self, voltage: float) -> None:
        self.voltage = voltage

    def spin(self, callback: Callable[[float], None], goes_on: Callable[[], bool]) -> None:
        while goes_on():
            time.sleep(0.02)
            self.speed += 0.2 * (1.5 * self.voltage - self.speed)
            callback(self.speed)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    wheel = Wheel()
    # The robot calls `hold` between episodes, on signals, at the end, and if the callbacks stop coming.
    with Robot(SPACES, sys.argv[1], hold=lambda: wheel.set_voltage(0.0)) as robot:
        controller = SpeedController(robot, wheel.set_voltage)
        wheel.spin(controller.on_speed, lambda: robot.state in ("waiting", "ready"))
        print(f"Stopped after {robot.steps} steps: {robot.state}")
