"""This module chooses the shape of the screen's tiles for each GPU architecture.

They are sized to the chips' registers and shared memory, and have not been tuned by timing. No result depends on
them: the kernels that sum have fixed tiles of their own.
"""

from typing import NamedTuple


class Tile(NamedTuple):
    ROWS: int
    COLUMNS: int
    warps: int
    stages: int


MAX_SIDE = 128
"""Packed points are padded to a multiple of this, so that no tile is ragged."""

ALL_REGISTERS = 255
"""Left to choose, the assembler may spill a few values to fit more threads, and which kernels it picks varies."""

_COMPACT = Tile(128, 64, 4, 2)  # This fits the 99 KiB of shared memory that every supported chip has.
_TILES = {80: Tile(128, 128, 8, 2), 90: Tile(128, 128, 8, 3)}


def screen_tile(architecture: int) -> Tile:
    return _TILES.get(architecture, _COMPACT)
