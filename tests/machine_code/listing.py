"""Machine code for sm_90a as nvdisasm prints it, and the paths through it."""

import functools
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import nvidia
from elftools.elf.elffile import ELFFile

NVDISASM = Path(nvidia.__path__[0]) / "cu13/bin/nvdisasm"
INSTRUCTION = re.compile(r"/\*([0-9a-f]+)\*/ +(@!?U?P\w+ +)?([\w.]+) *([^;]*);.*\n.*/\* (0x\w+) \*/")
INSTRUCTION_BYTES = 16
NO_RESULT = ("ST", "RED.", "REDG", "LDGSTS", "BAR", "BRA", "UTMA", "WARPSYNC", "R2UR", "RET", "ARRIVES")
NO_SCOREBOARD = 7


def registers_in(operand, count=1):
    """The general registers that an operand names, if each stands for `count` of them."""
    names = re.findall(r"\bR(\d+)(\.64)?", operand)
    return frozenset(int(first) + i for first, is_pair in names for i in range(2 if is_pair else count))


@dataclass(frozen=True)
class Instruction:
    opcode: str
    operands: tuple = ()
    guard: str = ""
    address: int = 0
    scoreboard: int = NO_SCOREBOARD  # That counts it until its result is there.
    awaited: int = 0  # A mask of the scoreboards that must be clear before it issues.

    def __str__(self):
        return f"{self.address:x}: {self.guard}{self.opcode} {', '.join(self.operands)}"

    def is_a(self, *prefixes):
        return self.opcode.startswith(prefixes)

    @functools.cached_property
    def written(self):
        result = next((each for each in self.operands if not re.fullmatch(r"!?U?P\w", each)), "")
        if self.is_a(*NO_RESULT) or "SETP" in self.opcode or "[" in result:
            return frozenset()
        modifiers = self.opcode.split(".")
        if self.is_a("LDSM"):
            return registers_in(result, {"2": 2, "4": 4}.get(modifiers[-1], 1))
        is_pair = self.opcode == "CS2R" or "64" in modifiers or "WIDE" in modifiers
        return registers_in(result, 4 if "128" in modifiers else 2 if is_pair else 1)

    @functools.cached_property
    def named(self):
        return self.written | registers_in(" ".join(self.operands))


class Listing:
    def __init__(self, code):
        self.code = code
        self.has_constant_weights = False

    @functools.cached_property
    def successors(self):
        after_calls = [at + 1 for at, each in enumerate(self.code) if each.is_a("CALL")]

        def of(at, each):
            if not each.is_a("BRA", "BRX", "CALL", "RET", "EXIT", "BPT"):
                return [at + 1]
            if each.is_a("RET"):
                targets = after_calls
            elif each.is_a("BRA", "CALL"):
                targets = [(int(each.operands[-1], 16) - self.code[0].address) // INSTRUCTION_BYTES]
            else:
                targets = []
            is_conditional = each.guard or (each.is_a("BRA") and len(each.operands) > 1)
            return [*targets, at + 1] if is_conditional else targets

        return [[to for to in of(*entry) if to < len(self.code)] for entry in enumerate(self.code)]

    def walk(self, state, step, start=0):
        """Follows every path, with `step(instruction, state)` giving the next state, or None to end the path.

        Returns the positions that it reached.
        """
        seen, ahead = set(), [(start, state)]
        while ahead:
            at, state = visit = ahead.pop()
            if visit not in seen:
                seen.add(visit)
                if (after := step(self.code[at], state)) is not None:
                    ahead += [(to, after) for to in self.successors[at]]
        return {at for at, _ in seen}


def machine_code_of(cubin):
    with Path(cubin).open("rb") as file:
        (text,) = (each for each in ELFFile(file).iter_sections() if each.name.startswith(".text."))
        return text.data()


def listings_of(cubins):
    """nvdisasm takes far longer to start than to read a kernel, so it gets all of them in one piece."""
    kernels = [machine_code_of(cubin) for cubin in cubins]
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(b"".join(kernels))
        text = subprocess.check_output([NVDISASM, "--binary=SM90a", "-hex", file.name], text=True)
    matches = INSTRUCTION.finditer(text)
    for kernel in kernels:
        code = []
        for _ in range(len(kernel) // INSTRUCTION_BYTES):
            address, guard, opcode, operands, control = next(matches).groups("")
            listed, bits = tuple(each.strip() for each in operands.split(",")), int(control, 16)
            code.append(Instruction(opcode, listed, guard, int(address, 16), bits >> 46 & 7, bits >> 52 & 63))
        yield Listing(code)
