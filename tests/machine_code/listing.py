"""Machine code for sm_90a as nvdisasm prints it, and the paths through it."""

import functools
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import nvidia

NVDISASM = Path(nvidia.__path__[0]) / "cu13/bin/nvdisasm"
LABEL_OR_INSTRUCTION = re.compile(
    r"^(\S+):$|/\*([0-9a-f]+)\*/ +(@!?U?P\w+ +)?([\w.]+) *([^;]*);.*\n.*/\* (0x\w+) \*/", re.MULTILINE
)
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
    address: str = ""
    scoreboard: int = NO_SCOREBOARD  # That counts it until its result is there.
    awaited: int = 0  # A mask of the scoreboards that must be clear before it issues.

    def __str__(self):
        return f"{self.address}: {self.guard}{self.opcode} {', '.join(self.operands)}"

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
    def __init__(self, code, labels):
        self.code, self.labels = code, labels

    @classmethod
    def of_cubin(cls, path):
        text = subprocess.run(
            [NVDISASM, "-c", "-hex", path], check=True, capture_output=True, text=True
        ).stdout
        code, labels = [], {}
        for label, address, guard, opcode, operands, control in LABEL_OR_INSTRUCTION.findall(text):
            if label:
                labels[label] = len(code)
                continue
            bits = int(control, 16)
            listed = tuple(each.strip() for each in operands.split(","))
            code.append(Instruction(opcode, listed, guard, address, bits >> 46 & 7, bits >> 52 & 63))
        return cls(code, labels)

    @functools.cached_property
    def successors(self):
        after_calls = [at + 1 for at, each in enumerate(self.code) if each.is_a("CALL")]

        def of(at, each):
            if not each.is_a("BRA", "BRX", "CALL", "RET", "EXIT", "BPT"):
                return [at + 1]
            names = re.findall(r"\.L_x_\d+|\$[\w$]+", " ".join(each.operands))
            targets = after_calls if each.is_a("RET") else [self.labels[n] for n in names if n in self.labels]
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
