"""What a multiprocessor of each GPU holds, and how many programs that makes room for."""

from math import ceil
from typing import NamedTuple

_REGISTERS, SCHEDULERS = 1 << 16, 4


class Multiprocessor(NamedTuple):
    warps: int
    programs: int
    shared: int  # bytes
    reserved: int  # bytes of shared memory that the driver adds to each program's

    @property
    def shared_limit(self) -> int:
        """The most that one program may ask for."""
        return self.shared - self.reserved

    def resident_warps(self, warps: int, registers: int, shared: int) -> int:
        """Each scheduler has its own registers, and gives them to a warp in units of 256."""
        of_warp, unit = 256 * ceil(32 * registers / 256), 128 if self.reserved else 256
        by_registers = _REGISTERS // SCHEDULERS // of_warp * SCHEDULERS
        by_shared = self.shared // max(unit * ceil((shared + self.reserved) / unit), 1)
        return warps * min(self.programs, min(self.warps, by_registers) // warps, by_shared)


MULTIPROCESSORS = {
    70: Multiprocessor(64, 32, 96 << 10, 0),
    75: Multiprocessor(32, 16, 64 << 10, 0),
    80: Multiprocessor(64, 32, 164 << 10, 1 << 10),
    86: Multiprocessor(48, 16, 100 << 10, 1 << 10),
    89: Multiprocessor(48, 24, 100 << 10, 1 << 10),
    90: Multiprocessor(64, 32, 228 << 10, 1 << 10),
}
