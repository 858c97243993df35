"""The run directory's lock on a file system without flock."""

import errno
import fcntl
import socket

import pytest
from scripted import SCRIPTED, Target

import distrl
from distrl.runtime import locking

pytestmark = pytest.mark.usefixtures("no_early_checkpoints")


@pytest.fixture(autouse=True)
def no_flock(monkeypatch):
    def fail_flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", fail_flock)
    monkeypatch.setattr(locking, "LEASE_SECONDS", 1.0)


def test_lease_of_job_killed_on_another_host_expires(tmp_path):
    lease = tmp_path / ".lease"
    with locking.lock_directory(tmp_path / ".lock"):
        marker = lease.read_text()
    assert socket.gethostname() in marker
    lease.write_text(marker.replace(socket.gethostname(), "another-host"))
    assert distrl.train(SCRIPTED, out=tmp_path, quiet=True).summary["stopped_by"] == "steps"


def test_renewed_lease_excludes_second_writer(tmp_path):
    with (
        locking.lock_directory(tmp_path / ".lock"),
        pytest.raises(distrl.InputError, match=r"holds .*\.lease"),
    ):
        distrl.train(SCRIPTED, out=tmp_path, quiet=True)


def test_run_that_loses_its_lease_stops_without_checkpoint(tmp_path, monkeypatch):
    def steal_lease(env, action):
        (tmp_path / ".lease").unlink(missing_ok=True)
        return 0.0

    monkeypatch.setattr(Target, "compute_reward", steal_lease)
    overrides = {"stop.seconds": 60, "eval.source": "none"}
    with pytest.raises(distrl.RunError, match="lease"):
        distrl.train(SCRIPTED, overrides, out=tmp_path, quiet=True)
    assert not [*tmp_path.glob("checkpoints/*/state.msgpack"), *tmp_path.glob("summary.json")]
