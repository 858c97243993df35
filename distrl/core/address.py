"""Network addresses as `HOST:PORT`."""

import re


def split_address(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w-]{1,63}(?:\.[\w-]{1,63})*)):(\d{1,5})", address, re.ASCII)
    if not match or int(match[3]) > 65_535:
        raise ValueError("should be HOST:PORT, such as 0.0.0.0:7700 or [::1]:7700")
    return match[1] or match[2], int(match[3])


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
