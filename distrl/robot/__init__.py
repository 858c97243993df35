"""What runs on a robot. It needs only NumPy, msgpack, lz4 and Gymnasium."""

from distrl.core.spaces import Spaces
from distrl.robot.client import Robot
from distrl.robot.loop import drive
from distrl.robot.options import Options

__all__ = ["Options", "Robot", "Spaces", "drive"]
