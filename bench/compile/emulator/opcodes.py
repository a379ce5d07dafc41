"""The table of known instructions. An opcode must match in full, so an unknown modifier is refused too."""

import re
from collections.abc import Callable
from functools import cache

from paribus.bench.compile.emulator.program import Fault

Handler = Callable[..., None]

_HANDLERS: list[tuple[re.Pattern[str], Handler]] = []


def instruction(pattern: str) -> Callable[[Handler], Handler]:
    """Register `handler(machine, *groups of the pattern, *operands)`."""

    def register(handler: Handler) -> Handler:
        _HANDLERS.append((re.compile(pattern), handler))
        return handler

    return register


@cache
def decode(opcode: str) -> tuple[Handler, tuple[str | None, ...]]:
    for pattern, handler in _HANDLERS:
        if match := pattern.fullmatch(opcode):
            return handler, match.groups()
    raise Fault(f"unknown instruction {opcode}")
