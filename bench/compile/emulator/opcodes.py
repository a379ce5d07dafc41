"""The table of known instructions. An opcode must match in full, so an unknown modifier is refused too."""

import re
from functools import cache

from paribus.bench.compile.emulator.program import Fault

_HANDLERS = []


def instruction(pattern):
    """Register `handler(machine, *groups of the pattern, *operands)`."""

    def register(handler):
        _HANDLERS.append((re.compile(pattern), handler))
        return handler

    return register


@cache
def decode(opcode):
    for pattern, handler in _HANDLERS:
        if match := pattern.fullmatch(opcode):
            return handler, match.groups()
    raise Fault(f"unknown instruction {opcode}")
