"""The file that tells a robot where its learner is, and lets each recognise the other."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

from distrl.core.address import split_address
from distrl.core.errors import InputError

PAIRING_FILE = "pairing.json"
_FORMAT = 1
_MAX_FILE_BYTES = 1 << 16


def fingerprint_of(certificate_der: bytes) -> str:
    return hashlib.sha256(certificate_der).hexdigest()


@dataclass(frozen=True)
class Pairing:
    address: str
    fingerprint: str
    token: str = field(repr=False)

    def to_bytes(self) -> bytes:
        return json.dumps({"format": _FORMAT} | asdict(self), indent=2).encode() + b"\n"

    @classmethod
    def read(cls, path: Path) -> "Pairing":
        try:
            with path.open("rb") as file:
                content = json.loads(file.read(_MAX_FILE_BYTES))
            if not isinstance(content, dict) or content.get("format") != _FORMAT:
                raise ValueError(f"this distrl reads format {_FORMAT}")
            patterns = {"address": ".+", "fingerprint": "[0-9a-f]{64}", "token": "[ -~]{1,256}"}
            for name, pattern in patterns.items():
                if not (isinstance(content.get(name), str) and re.fullmatch(pattern, content[name])):
                    raise ValueError(f"its {name} is missing or ill-formed")
            split_address(content["address"])
        except (OSError, ValueError, RecursionError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise InputError(f"cannot read {path} as a pairing file: {reason}") from None
        return cls(**{name: content[name] for name in patterns})
