"""Files that are whole or absent, and that say what they are."""

import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distrl.core import codec
from distrl.core.errors import InputError


def write_atomically(path: Path, data: bytes) -> None:
    """After a crash at any moment, `path` holds either its old content or all of `data`."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@dataclass(frozen=True)
class FileFormat:
    """An envelope with a name, a version and a checksum round `codec` data."""

    name: str
    version: int

    def seal(self, content: Any) -> bytes:
        body = codec.encode(content)
        envelope = {"format": self.name, "version": self.version, "crc32": zlib.crc32(body), "body": body}
        return codec.encode(envelope)

    def unseal(self, data: bytes) -> Any:
        envelope = codec.decode(data, max_array_bytes=0)
        if not isinstance(envelope, dict) or envelope.get("format") != self.name:
            raise InputError("it is some other kind of file")
        if envelope.get("version") != self.version:
            found = envelope.get("version")
            raise InputError(f"its format version is {found}, and this distrl reads {self.version}")
        body = envelope.get("body")
        if not isinstance(body, bytes) or zlib.crc32(body) != envelope.get("crc32"):
            raise InputError("it is damaged: its checksum does not match")
        return codec.decode(body)

    def write(self, path: Path, content: Any) -> None:
        write_atomically(path, self.seal(content))

    def read(self, path: Path) -> Any:
        try:
            return self.unseal(path.read_bytes())
        except (OSError, InputError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise InputError(f"cannot read {path} as a {self.name} file: {reason}") from error
