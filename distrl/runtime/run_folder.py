"""The files of a run."""

import json
import threading
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distrl.core.files import write_atomically
from distrl.core.snapshot import POLICY_FILE
from distrl.runtime.locking import lock_directory

SECRETS_DIRECTORY = Path("robots", "secrets")  # Within a run directory.


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def config_backup(self) -> Path:
        return self.path / ".config-backup.yaml"

    @property
    def source_description(self) -> Path:
        return self.path / ".config-source.json"

    @property
    def best_policy(self) -> Path:
        return self.path / POLICY_FILE

    @property
    def latest_policy(self) -> Path:
        return self.path / "latest.msgpack"

    @property
    def policies(self) -> Path:
        return self.path / "policies"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def log(self) -> Path:
        return self.path / "train.log"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def lock(self) -> Path:
        return self.path / ".lock"

    @property
    def version_ceiling(self) -> Path:
        return self.checkpoints / "version-ceiling"

    def holds_run(self) -> bool:
        return self.has_policy() or any(
            file.exists() for file in (self.config, self.summary, self.checkpoints)
        )

    def is_resumable(self) -> bool:
        return self.config.exists() or (self.config_backup.exists() and self.holds_run())

    def has_policy(self) -> bool:
        return (
            self.best_policy.exists() or self.latest_policy.exists() or any(self.policies.glob("*.msgpack"))
        )

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.summary, json.dumps(summary, indent=2).encode() + b"\n")

    def locked(self) -> AbstractContextManager[threading.Event]:
        return lock_directory(self.lock)
