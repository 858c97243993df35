"""Packs batches into rows of bytes, so that selecting a batch for a captured update is one copy."""

import torch
from torch import Tensor

from distrl.capture.recording import Tensors

_ALIGNMENT_BYTES = 64


class Staging:
    """`slots` are the fixed tensors that captured updates read: one batch for each update of a launch."""

    def __init__(self, example: Tensors, slot_count: int) -> None:
        """`example` has the columns of all later batches, each [batches, ...]."""
        self._layout = {}
        self._row_bytes = 0
        for name, column in example.items():
            byte_count = column[0].nbytes
            self._layout[name] = (
                slice(self._row_bytes, self._row_bytes + byte_count),
                column.dtype,
                column[0].shape,
            )
            self._row_bytes += -(-byte_count // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES
        device = next(iter(example.values())).device
        self._rows = torch.empty((slot_count, self._row_bytes), dtype=torch.uint8, device=device)
        self._first_row = self._rows[0]
        self._buffer: tuple[Tensor, Tensors] | None = None
        columns = self._view_columns(self._rows)
        self.slots = [
            {name: column[index] for name, column in columns.items()} for index in range(slot_count)
        ]

    def pack_batches(self, batches: Tensors) -> Tensor:
        """Return the batches as uint8 rows, [batches, bytes]. On a CPU the next call overwrites them."""
        count = next(iter(batches.values())).shape[0]
        # A GPU may still be reading the previous rows.
        if not (self._buffer and self._rows.is_cpu and self._buffer[0].shape[0] == count):
            rows = self._rows.new_empty((count, self._row_bytes))
            self._buffer = rows, self._view_columns(rows)
        for name, column in self._buffer[1].items():
            column.copy_(batches[name])
        return self._buffer[0]

    def fill_slots(self, rows: Tensor) -> None:
        """Copy one packed row into the first slot, or a row into each slot."""
        (self._first_row if rows.ndim == 1 else self._rows).copy_(rows)

    def _view_columns(self, rows: Tensor) -> Tensors:
        return {
            name: rows[:, columns].view(dtype).view(len(rows), *shape)
            for name, (columns, dtype, shape) in self._layout.items()
        }
