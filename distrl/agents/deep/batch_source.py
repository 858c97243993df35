"""Turns what the shards deliver into batches on the learner's device."""

from collections.abc import Sequence
from typing import Any

import torch

from distrl.agents.deep.replay_mirror import ReplayMirror
from distrl.capture.cuda.transfer import upload_array, use_data_stream
from distrl.capture.recording import Tensors
from distrl.core.demand import Windows
from distrl.core.replay_messages import MirrorCursor, MirrorRequest, ReplayRequest, RowChanges
from distrl.core.spaces import Spaces

_MAX_MEMORY_FRACTION = 0.5  # Of the GPU's free memory, for the mirror.


class DeviceBatchSource:
    """It works on the data stream, so the previous call's updates keep the GPU busy meanwhile."""

    def __init__(self, spaces: Spaces, demand: Windows, device: str) -> None:
        self._spaces, self._demand, self._device = spaces, demand, torch.device(device)
        self._mirror: ReplayMirror | None = None
        self._generator = torch.Generator(self._device)

    @property
    def cursors(self) -> list[MirrorCursor] | None:
        """What the mirror holds of each shard, or None if there is no mirror."""
        return list(self._mirror.cursors) if self._mirror else None

    def load_batches(self, request: ReplayRequest, deliveries: Sequence[Any]) -> Tensors | None:
        """Return None if the mirror does not fit on the device, or still lacks rows."""
        with use_data_stream(self._device):
            if request.mirror:
                batches = self._sample_mirror(
                    request.mirror, dict(zip(request.shard_indices, deliveries, strict=True))
                )
            else:
                batches = {
                    name: torch.cat(
                        [upload_array(delivery[name], self._device) for delivery in deliveries], dim=2
                    )
                    for name in deliveries[0]
                }
            for name, bounds in request.bounds.items() if batches else ():
                batches[name] = batches[name].clamp(*upload_array(bounds, self._device))  # type: ignore[index]
            return batches

    def _sample_mirror(self, request: MirrorRequest, changes: dict[int, RowChanges]) -> Tensors | None:
        if self._mirror is None:
            byte_count = sum(request.capacities) * ReplayMirror.count_row_bytes(self._spaces)
            if (
                self._device.type == "cuda"
                and byte_count > _MAX_MEMORY_FRACTION * torch.cuda.mem_get_info()[0]
            ):
                return None
            self._mirror = ReplayMirror(self._spaces, self._demand, request.capacities, self._device)
        are_complete = [self._mirror.apply_changes(index, rows) for index, rows in changes.items()]
        is_filled = [any(changes[index].step_count for index in shards) for shards, _ in request.allocation]
        if not all(are_complete + is_filled):
            return None
        self._generator.manual_seed(request.seed)
        slots = [
            self._mirror.sample_slots(shards, (request.batch_count, window_count), self._generator)
            for shards, window_count in request.allocation
        ]
        return self._mirror.gather_windows(torch.cat(slots, dim=1))
