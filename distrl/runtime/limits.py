"""Rejects a config whose processes cannot fit in this machine's memory."""

import psutil

from distrl.core.errors import InputError
from distrl.runtime.config.schema import Config

_MIN_PROCESS_BYTES = 30_000_000  # An interpreter with NumPy and Gymnasium.


def check_process_count(config: Config) -> None:
    if config.ray.address:
        return
    workers = config.collect.workers
    process_count = workers + config.replay.shards if config.runner != "local" else 0
    if config.env.isolate:
        process_count += workers * config.collect.envs
    total_bytes = psutil.virtual_memory().total
    if (required_bytes := process_count * _MIN_PROCESS_BYTES) > total_bytes:
        names = f"collect.workers={workers}, replay.shards={config.replay.shards}"
        if config.env.isolate:
            names += f", collect.envs={config.collect.envs} with env.isolate"
        raise InputError(
            f"{names}: {process_count:,} processes need at least {required_bytes / 1e9:,.0f} GB, "
            f"and this machine has {total_bytes / 1e9:.0f} GB. Lower them, or use a cluster (ray.address)"
        )
