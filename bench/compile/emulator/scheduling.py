"""Which threads execute which instruction. Many blocks advance at once, so that it is one numpy operation for all."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from paribus.bench.compile.emulator.opcodes import decode, instruction
from paribus.bench.compile.emulator.program import Divergence, Fault, Program
from paribus.bench.compile.emulator.spaces import GlobalMemory, ParameterMemory, SharedMemory
from paribus.bench.compile.emulator.threads import Lanes, Threads

Watch = Callable[["Machine"], None]  # called before each instruction that some thread executes


class Machine(Threads):
    """Threads that branch apart wait by address. The lowest address runs, so they meet again where their paths do.

    A compiler may put a side path after the point where it rejoins. So threads that reach a barrier or a warp-wide
    instruction without their fellows stall there, and that is a fault only when nothing else can run.
    """

    def __init__(
        self,
        program: Program,
        parameters: ParameterMemory,
        memory: GlobalMemory,
        blocks: NDArray[Any],
        grid: tuple[int, ...],
        warps: int,
        shared: int,
    ) -> None:
        super().__init__(program.register_types, blocks, grid, warps)
        self.program, self.blocks, self.address = program, len(blocks), 0
        self.shared = SharedMemory(len(blocks), warps, program.static_shared + shared * program.has_dynamic_shared)
        self.spaces: dict[str, ParameterMemory | GlobalMemory | SharedMemory]
        self.spaces = {"param": parameters, "global": memory, "shared": self.shared}
        self.running = self.active
        self._waiting: dict[int, Lanes] = {}
        self._stalled: dict[int, str] = {}
        self._goes_on = True

    def send(self, threads: Lanes, address: int) -> None:
        """These threads go on from `address`, and those that run now are not carried to the next instruction."""
        self._goes_on = False
        if threads.any():
            self._waiting[address] = self._waiting.get(address, False) | threads
            self._stalled.pop(address, None)

    def run(self, watch: Watch | None = None) -> None:
        self.send(self.running, 0)
        while self._waiting:
            if not (ready := self._waiting.keys() - self._stalled.keys()):
                raise Fault(self._stalled[min(self._waiting)])
            self.address = min(ready)
            self.running, self._goes_on = self._waiting.pop(self.address), True
            while self._goes_on:
                self._execute(watch)
                self.address += 1
                if self._goes_on and self.address in self._waiting:
                    self.running = self.running | self._waiting.pop(self.address)

    def _execute(self, watch: Watch | None) -> None:
        guard, negated, opcode, operands, text = self.program.instructions[self.address]
        self.active = self.running & (self.read(guard, "pred") != negated) if guard else self.running
        self.all_active = not guard and not self._waiting
        if not guard or self.active.any():
            handler, modifiers = decode(opcode)
            if watch:
                watch(self)
            try:
                handler(self, *modifiers, *operands)
            except Divergence as fault:
                self.send(self.running, self.address)
                self._stalled[self.address] = f"{fault}, at `{text}`"
            except Fault as fault:
                raise Fault(f"{fault}, at `{text}`") from None


@instruction(r"ret")
def leave(machine: Machine) -> None:
    machine.send(machine.running & ~machine.active, machine.address + 1)


@instruction(r"bra(?:\.uni)?")
def branch(machine: Machine, label: str) -> None:
    machine.send(machine.active, machine.program.labels[label])
    leave(machine)


@instruction(r"bar(?:rier)?\.sync")
def barrier(machine: Machine, number: str) -> None:
    arrived = machine.active.reshape(machine.blocks, -1)
    if (arrived != arrived[:, :1]).any():
        raise Divergence("only part of a block reached a barrier")
    machine.shared.barrier(arrived[:, 0])
