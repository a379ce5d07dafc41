"""Run a kernel over a grid. Many blocks advance at once, so that an instruction is one numpy operation for them all."""

from functools import lru_cache

import numpy as np
import torch

from paribus.bench.compile.emulator import arithmetic, transfers, warpwide  # noqa: F401 (they register opcodes)
from paribus.bench.compile.emulator.opcodes import decode, instruction
from paribus.bench.compile.emulator.program import Fault, parse
from paribus.bench.compile.emulator.spaces import GlobalMemory, SharedMemory
from paribus.bench.compile.emulator.threads import TYPES, WARP, Threads

_THREADS_AT_ONCE = 8192


class Machine(Threads):
    """Threads that branch apart wait by address. The lowest address runs, so they meet again where their paths do."""

    def __init__(self, program, parameters, memory, blocks, grid, warps, shared):
        super().__init__(program.register_types, blocks, grid, warps)
        self.program, self.parameters, self.blocks = program, parameters, len(blocks)
        self.memory = {"global": memory, "shared": SharedMemory(len(blocks), warps, shared)}
        self.running = self.active
        self.waiting = {}

    def send(self, threads, address):
        if threads.any():
            self.waiting[address] = self.waiting.get(address, False) | threads

    def run(self):
        self.send(self.running, 0)
        while self.waiting:
            address = min(self.waiting)
            self.running = self.waiting.pop(address)
            while self.running is not None:
                self._execute(address)
                address += 1
                if self.running is not None and address in self.waiting:
                    self.running = self.running | self.waiting.pop(address)

    def _execute(self, address):
        guard, negated, opcode, operands, text = self.program.instructions[address]
        self.active = self.running & (self.read(guard, "pred") != negated) if guard else self.running
        self.all_active = not guard and not self.waiting
        self.next_address = address + 1
        if not guard or self.active.any():
            handler, modifiers = decode(opcode)
            try:
                handler(self, *modifiers, *operands)
            except Fault as fault:
                raise Fault(f"{fault}, at `{text}`") from None


@instruction(r"ret")
def leave(machine):
    machine.send(machine.running & ~machine.active, machine.next_address)
    machine.running = None


@instruction(r"bra(?:\.uni)?")
def branch(machine, label):
    machine.send(machine.active, machine.program.labels[label])
    leave(machine)


@instruction(r"bar\.sync")
def barrier(machine, number):
    arrived = machine.active.reshape(machine.blocks, -1)
    if (arrived != arrived[:, :1]).any():
        raise Fault("only part of a block reached a barrier")
    machine.memory["shared"].barrier(arrived[:, 0])


@lru_cache(64)
def _load(ptx):
    program = parse(ptx)
    for each in program.instructions:
        decode(each.opcode)  # refuse an unknown instruction even if no thread would reach it
    return program


def execute(ptx, arguments, grid, warps, shared, blocks=slice(None)):
    """Run a kernel on tensors and numbers, in place. `blocks` picks some of the grid. Returns the global memory."""
    program, memory = _load(ptx), GlobalMemory()
    values = [memory.map(value) if isinstance(value, torch.Tensor) else value for value in arguments]
    values += [0] * (len(program.parameters) - len(values))  # newer Tritons add scratch pointers, null when unused
    parameters = {
        name: np.array(value).astype(TYPES[kind]).tobytes()
        for (kind, name), value in zip(program.parameters, values, strict=True)
    }
    grid = (*grid, 1, 1)[:3]
    numbers, wave = range(np.prod(grid))[blocks], _THREADS_AT_ONCE // (warps * WARP)
    for first in range(0, len(numbers), wave):
        ids = np.transpose(np.unravel_index(numbers[first : first + wave], grid, order="F"))
        with np.errstate(all="ignore"):
            Machine(program, parameters, memory, ids, grid, warps, shared).run()
    return memory
