"""The lock that lets only one process write a run directory."""

import errno
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from distrl.core.errors import InputError

LEASE_SECONDS = 30.0
_FLOCK_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def lock_directory(lock_path: Path) -> Iterator[threading.Event]:
    """Create and lock the directory of `lock_path`. The event is set if another process takes the lock."""
    directory, lock_lost = lock_path.parent, threading.Event()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = _acquire_lock(lock_path, lock_lost)
    except Timeout as error:
        raise InputError(
            f"another process is writing the run {directory}: it holds {error.lock_file}"
        ) from None
    except OSError as error:
        raise InputError(f"cannot use {directory} as a run folder: {error.strerror}") from error
    try:
        yield lock_lost
    finally:
        lock.release()


def _acquire_lock(lock_path: Path, lock_lost: threading.Event) -> BaseFileLock:
    lock: BaseFileLock = FileLock(lock_path, fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except OSError as error:
        if error.errno not in _FLOCK_UNSUPPORTED:
            raise
        # Without flock, as on some Lustre mounts, a plain marker file would outlive a job killed on
        # another host. A lease expires when its holder stops renewing it.
        lock = SoftFileLease(
            lock_path.with_name(".lease"),
            lease_duration=LEASE_SECONDS,
            on_compromise=lambda _: lock_lost.set(),
        )
        lock.acquire(timeout=1.5 * LEASE_SECONDS)
    return lock
