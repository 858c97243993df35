"""The `ray` settings."""

import socket
from urllib.parse import urlsplit

from pydantic import PositiveFloat, field_validator

from distrl.core.errors import InputError
from distrl.settings import Settings

_CONNECT_SECONDS = 5.0


class RaySettings(Settings):
    address: str | None = None
    worker_cpus: PositiveFloat = 1.0
    wait_seconds: PositiveFloat = 30.0
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    @field_validator("address")
    @classmethod
    def _check_address(cls, address: str | None) -> str | None:
        if address not in (None, "auto"):
            _host_and_port(str(address))
        return address

    @field_validator("worker_cpus")
    @classmethod
    def _check_cpus(cls, cpus: float) -> float:
        if cpus < 0.001 or (cpus > 1 and cpus % 1):
            raise ValueError("should be a whole number, or a fraction from 0.001 to 1")
        return cpus

    def check_reachable(self) -> None:
        """Ray itself would go on trying for minutes."""
        if self.address not in (None, "auto"):
            try:
                socket.create_connection(_host_and_port(str(self.address)), _CONNECT_SECONDS).close()
            except OSError as error:
                raise InputError(f"ray.address: no cluster answers at {self.address}: {error}") from error


def _host_and_port(address: str) -> tuple[str, int]:
    parts = urlsplit(f"//{address}")
    if parts.path or not parts.hostname or not parts.port:
        raise ValueError("should be auto or the head's HOST:PORT, and the command run on one of the nodes")
    return parts.hostname, parts.port
