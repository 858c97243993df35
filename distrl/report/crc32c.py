"""The checksum of TensorBoard's records. TensorBoard's own loops over each byte in Python."""

from functools import cache

import numpy as np

_POLYNOMIAL = 0x82F63B78
_BLOCK_BYTES = 1024
_MASK_DELTA = 0xA282EAD8


def compute_masked_crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for start in range(0, len(data), _BLOCK_BYTES):
        crc = _update_crc(crc, data[start : start + _BLOCK_BYTES])
    crc ^= 0xFFFFFFFF
    return (((crc >> 15) | (crc << 17)) + _MASK_DELTA) & 0xFFFFFFFF


def _update_crc(crc: int, block: bytes) -> int:
    """A CRC is linear: it is the XOR of one table entry for each byte and its distance from the end."""
    table, offsets = _build_table()
    # The register is XORed into the first four bytes. What a shorter block leaves of it is shifted down.
    head = (int.from_bytes(block[:4], "little") ^ crc).to_bytes(4, "little")
    indices = offsets[-len(block) :] + np.frombuffer(head[: len(block)] + block[4:], np.uint8)
    return int(np.bitwise_xor.reduce(table[indices])) ^ (crc >> 8 * len(block))


@cache
def _build_table() -> tuple[np.ndarray, np.ndarray]:
    """The flattened table [distance, byte], and the row offset of each position in a full block."""
    first_row = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        first_row = (first_row >> 1) ^ ((first_row & 1) * np.uint32(_POLYNOMIAL))
    rows = [first_row]
    while len(rows) < _BLOCK_BYTES:
        rows.append((rows[-1] >> 8) ^ first_row[rows[-1] & 0xFF])
    return np.concatenate(rows), 256 * np.arange(_BLOCK_BYTES)[::-1]
