"""A robot that keeps a diary of what is asked of it."""

import ctypes
import itertools
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from toys import Counting


def block(kind, seconds=600):
    """Block in one of the ways that a driver can."""
    if kind == "hang":
        time.sleep(seconds)
    elif kind in ("native", "gil"):  # A read is restarted after a signal. PyDLL does not release the GIL.
        library = ctypes.PyDLL(None) if kind == "gil" else ctypes.CDLL(None)
        if seconds < 600:
            library.system(f"sleep {seconds}".encode())
        else:
            library.read(os.pipe()[0], ctypes.create_string_buffer(1), 1)
    elif kind == "gil-spin":
        sum(itertools.repeat(0))
    elif kind == "gil-thread":
        threading.Thread(target=block, args=("gil", seconds), daemon=True).start()
        time.sleep(seconds)
    elif kind == "retry":
        while True:
            with suppress(BaseException):
                time.sleep(seconds)


class Hardware(Counting):
    """Notes each call in `calls`, and with its time in the file `diary`. The `at`th call of `where`
    has the `fault`: it raises, observes NaN, or blocks for `fault_seconds`."""

    def __init__(self, diary=os.devnull, fault=None, at=7, where="step", fault_seconds=600, **options):
        super().__init__(**options)
        self.diary, self.calls, self.actions = Path(diary), [], []
        self.fault, self.at, self.where, self.fault_seconds = fault, at, where, fault_seconds
        if where == "init":
            self.note("init")

    def note(self, call):
        self.calls.append(call)
        with self.diary.open("a") as diary:
            diary.write(f"{call} {time.monotonic()}\n")
        fault = self.fault if call == self.where and self.calls.count(call) == self.at else None
        if fault == "raise":
            raise ZeroDivisionError("the gearbox jammed")
        block(fault, self.fault_seconds)
        return fault

    def reset(self, **options):
        self.note("reset")
        return super().reset(**options)

    def step(self, action):
        fault = self.note("step")
        self.actions.append(float(action[0]))
        observation, *rest = super().step(action)
        return observation * np.nan if fault == "nan" else observation, *rest

    def hold(self):
        self.note("hold")

    def close(self):
        self.note("close")


class NoHold(Counting):
    metadata = {"hardware": True}  # noqa: RUF012


def list_arguments(diary, **kwargs):
    """Return the robot command's arguments for a Hardware with these `kwargs`."""
    diary.touch()
    kwargs["diary"] = diary
    return ["--env", "hardware:Hardware", *(f"env.kwargs.{key}={value}" for key, value in kwargs.items())]


def read_calls(diary):
    return diary.read_text().split()[::2]


def read_call_times(diary):
    return list(map(float, diary.read_text().split()[1::2]))
