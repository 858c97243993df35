"""Everything between a control loop and its learner: the recorder, the spool and the link."""

import itertools
import logging
import re
import secrets
import socket
import time
from collections.abc import Callable
from pathlib import Path

from distrl.core.errors import InputError
from distrl.core.snapshot import Snapshot
from distrl.core.spaces import Spaces
from distrl.robot import protocol
from distrl.robot.link import Link
from distrl.robot.lull import Lull
from distrl.robot.options import Options
from distrl.robot.pairing import Pairing
from distrl.robot.recorder import Recorder
from distrl.robot.spool import Spool

_EXIT_DRAIN_SECONDS = 0.3

log = logging.getLogger(__name__)


class Uplink:
    def __init__(
        self,
        pairing_file: Path,
        get_spaces: Callable[[], Spaces],
        options: Options,
        offer: Callable[[Snapshot], None],
        get_report: Callable[[], dict[str, float]],
        fail: Callable[[Exception], None],
    ) -> None:
        pairing, spaces = Pairing.read(pairing_file), get_spaces()
        if pairing_file.stat().st_mode & 0o077:
            log.warning("Other users can read the token in %s: chmod 600 it", pairing_file)
        if protocol.observation_bytes(spaces) > protocol.MAX_OBSERVATION_BYTES:
            raise InputError(f"an observation is over the limit of {protocol.MAX_OBSERVATION_BYTES:,} bytes")
        # Each run has its own spool, so that steps never reach a learner that they were not meant for.
        home = Path(options.spool or pairing_file.parent / "spool") / pairing.fingerprint[:16]
        name, self._spool = _claim_spool(home, options)
        self._get_report = get_report
        session = secrets.randbelow(protocol.COUNT_LIMIT)
        self.lull = Lull()
        self.recorder = Recorder(get_spaces, session, self._spool, self.lull, lambda: self.link.wake(), fail)
        self.link = Link(pairing, name, session, spaces, self._spool, self.lull, offer, self.status, fail)

    def status(self) -> dict[str, float]:
        return self._get_report() | self.get_spool_counts()

    def get_spool_counts(self) -> dict[str, int]:
        dropped = self._spool.dropped_steps + self.recorder.dropped_steps
        return {"backlog": self._spool.steps, "dropped_steps": dropped}

    def save_steps(self) -> None:
        """Before an abrupt exit: spool every step, and give the link a moment to send them."""
        deadline = time.monotonic() + _EXIT_DRAIN_SECONDS
        self.close(lambda: time.monotonic() > deadline)

    def close(self, give_up: Callable[[], bool]) -> None:
        """Sends what is left, unless the link fails or `give_up` says so. The rest stays in the spool."""
        try:
            self.recorder.close()
            while self._spool.steps and self.link.is_trying and not give_up():
                time.sleep(0.01)
        finally:
            self.link.close()
            self._spool.close()
        if self._spool.steps:
            log.warning("%d steps wait in %s for the next start", self._spool.steps, self._spool.folder)


def _claim_spool(home: Path, options: Options) -> tuple[str, Spool]:
    """Robots without a name take the host's, with a number if several run on it."""
    host = re.sub(r"[^A-Za-z0-9]+", "-", socket.gethostname().partition(".")[0]).strip("-")[:32] or "robot"
    numbered = (f"{host}-{number}" for number in itertools.count(2))
    for name in [options.name] if options.name else itertools.chain([host], numbered):
        try:
            return name, Spool(home / name, options.spool_megabytes * 1e6)
        except BlockingIOError:
            continue
        except OSError as error:
            raise InputError(f"cannot use {home / name} as a spool: {error.strerror}") from error
    raise InputError(f"a robot named {options.name} is already running here")
