"""Parse the PTX of one kernel."""

import re
from dataclasses import dataclass
from typing import NamedTuple


class Fault(Exception):
    """The kernel did something that a GPU forbids or leaves undefined, or that this interpreter does not know."""


class Address(NamedTuple):
    base: str
    offset: int


class Instruction(NamedTuple):
    guard: str | None  # a predicate register
    negated: bool
    opcode: str
    operands: list  # a name or a number, a list of those, or an Address
    text: str


@dataclass
class Program:
    parameters: list[tuple[str, str]]  # type and name
    register_types: dict[str, str]  # by name without its number, as in {"%rd": "b64"}
    instructions: list[Instruction]
    labels: dict[str, int]


def _operand(text):
    if text.startswith("{"):
        return text.strip("{}").replace(",", " ").split()
    if text.startswith("["):
        base, _, offset = text.strip("[]").partition("+")
        return Address(base.strip(), int(offset or "0", 0))
    return text


def parse(ptx):
    code = re.sub(r"//.*|^\s*\.loc\s.*", "", ptx, flags=re.MULTILINE)
    header, body = re.search(r"\.entry \w+\((.*?)\).*?\{(.*?)(?:\.file|\.section|\Z)", code, re.DOTALL).groups()
    program = Program(re.findall(r"\.param \.(\w+).*?(\w+),?$", header, re.MULTILINE), {}, [], {})
    for statement in body.split(";"):
        # Braces before a statement only open or close the scope of a temporary.
        labels, text = re.fullmatch(r"((?:[\s{}]|[$\w]+:\s)*)(.*)", statement, re.DOTALL).groups()
        program.labels |= dict.fromkeys(re.findall(r"([$\w]+):", labels), len(program.instructions))
        text = " ".join(text.split())
        if declaration := re.fullmatch(r"\.reg \.(\w+) (%?[a-z]+)(?:<\d+>)?", text):
            program.register_types[declaration[2]] = declaration[1]
        elif text and not text.startswith(".pragma"):
            negation, guard, opcode, rest = re.fullmatch(r"(?:@(!?)(\S+) )?(\S+) ?(.*)", text).groups()
            operands = [_operand(operand) for operand in re.findall(r"\{.*?\}|\[.*?\]|[^,\s]+", rest)]
            program.instructions.append(Instruction(guard, bool(negation), opcode, operands, text))
    return program
