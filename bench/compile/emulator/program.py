"""Parse the PTX of one kernel. A variable's name becomes its address, so an operand is a register or a number."""

import re
from collections import ChainMap
from dataclasses import dataclass, field
from typing import NamedTuple

_VARIABLE = r"(?:\.align (\d+) )?\.[a-z](\d+) (?:\.\w+ |\d+ )*([$\w]+)(\[\d*\])?"


class Fault(Exception):
    """The kernel did something that a GPU forbids or leaves undefined, or that this emulator does not know."""


class Divergence(Fault):
    """Threads that must execute an instruction together are not all there."""


class Address(NamedTuple):
    base: str
    offset: int


Vector = str | list[str]  # one register or number, or several in braces


class Instruction(NamedTuple):
    guard: str | None  # a predicate register
    negated: bool
    opcode: str
    operands: list[Vector | Address]
    text: str


class Parameter(NamedTuple):
    offset: int
    size: int
    kind: str  # a type, or "struct"


@dataclass
class Program:
    parameters: list[Parameter] = field(default_factory=list)
    register_types: dict[str, str] = field(default_factory=dict)
    instructions: list[Instruction] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)
    static_shared: int = 0  # bytes
    has_dynamic_shared: bool = False  # it follows the static, and the launch gives its size


def _place(end: int, alignment: str, bits: str, extent: str) -> tuple[int, int]:
    """The offset and the size of a variable that follows `end` bytes."""
    element = int(bits) // 8
    return end + -end % int(alignment or element), element * (int(extent.strip("[]") or 0) if extent else 1)


def _declare_variables(program: Program, header: str, code: str) -> dict[str, str]:
    addresses, end = {}, 0
    for declaration in re.findall(r"\.param [^,]*", header):
        [(alignment, bits, name, extent)] = re.findall(_VARIABLE, declaration)
        offset, size = _place(end, alignment, bits, extent)
        program.parameters.append(Parameter(offset, size, "struct" if extent else declaration.split()[1][1:]))
        addresses[name], end = str(offset), offset + size
    shared = re.findall(rf" \.shared {_VARIABLE}", code)
    for alignment, bits, name, extent in sorted(shared, key=lambda variable: variable[3] == "[]"):
        offset, size = _place(program.static_shared, alignment, bits, extent)
        addresses[name], program.static_shared = str(offset), offset + size
        program.has_dynamic_shared = extent == "[]"
    return addresses


def _declare_registers(program: Program, kind: str, names: str, scopes: ChainMap[str, str]) -> None:
    """A temporary is renamed, as it may hide an outer register or share its name with one of another type."""
    depth = len(scopes.maps) - 1
    for stem, count in re.findall(r"([%$\w]+)(?:<(\d+)>)?", names):
        for name in [f"{stem}{number}" for number in range(int(count))] if count else [stem]:
            scopes[name] = f"{name}:{kind}:{depth}" if depth else name
            program.register_types[scopes[name]] = kind


def _operand(text: str, names: ChainMap[str, str]) -> Vector | Address:
    if text.startswith("["):
        base, _, offset = (part.strip() for part in text.strip("[]").partition("+"))
        return Address(names.get(base, base), int(offset or "0", 0))
    parts = [names.get(part, part) for part in re.findall(r"[^{},|\s]+", text)]
    return parts if text.startswith("{") or len(parts) > 1 else parts[0]


def parse(ptx: str) -> Program:
    code = " ".join(re.sub(r"//.*|^\s*\.loc\s.*", "", ptx, flags=re.MULTILINE).split())
    if len(entries := re.findall(r"\.entry [$\w]+ ?\((.*?)\).*?\{(.*?)(?=\.file|\.section|\.entry|\Z)", code)) != 1:
        raise Fault(f"the PTX has {len(entries)} kernels. Give it one")
    [(header, body)], program = entries, Program()
    scopes = ChainMap(_declare_variables(program, header, f" {code}"))
    for prefix, text in re.findall(r"((?:[ {}]|[$\w]+: )*)([^;]*);", body.rpartition(";")[0] + ";"):
        for mark in re.findall(r"[{}]|[$\w]+", prefix):
            if mark in "{}":
                scopes = scopes.new_child() if mark == "{" else scopes.parents
            else:
                program.labels[mark] = len(program.instructions)
        if declaration := re.fullmatch(r"\.reg ?\.(\w+) (.*)", text):
            _declare_registers(program, declaration[1], declaration[2], scopes)
        elif text and not text.startswith((".pragma", ".shared")):
            [(negation, guard, opcode, rest)] = re.findall(r"^(?:@(!?)(\S+) )?([^ {]+) ?(.*)", text)
            operands = [_operand(operand, scopes) for operand in re.findall(r"\{.*?\}|\[.*?\]|[^,\s]+", rest)]
            guard = scopes.get(guard, guard) or None
            program.instructions.append(Instruction(guard, bool(negation), opcode, operands, text.strip()))
    return program
