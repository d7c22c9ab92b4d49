"""Each rule finds a fault that is put into a real kernel."""

from dataclasses import replace

import pytest
from listing import Instruction, Listing, listings_of
from rules import hazards_of


def without(prefix):
    return changed(prefix, lambda each: Instruction("NOP", address=each.address))


def changed(prefix, change):
    return lambda code: [change(each) if each.is_a(prefix) else each for each in code]


def before_each_wait(make):
    """Puts an instruction, made from the wgmma before it, where a wait was."""

    def mutate(code):
        last, mutated = None, []
        for each in code:
            last = each if each.is_a("HGMMA") else last
            mutated.append(make(last) if last and each.is_a("WARPGROUP.DEPBAR") else each)
        return mutated

    return mutate


FAULTS = {
    "a global access comes before griddepcontrol.wait": without("ACQBULK"),
    "a load is not coherent": changed("STG", lambda each: replace(each, opcode="LDG.E.CONSTANT")),
    "no path that the rules follow leads here": changed("ACQBULK", lambda _: Instruction("EXIT")),
    "A of a wgmma in flight is overwritten": without("WARPGROUP.DEPBAR"),
    "accumulators in flight are touched": without("WARPGROUP.DEPBAR"),
    "a thread exits with a wgmma in flight": without("WARPGROUP.DEPBAR"),
    "a wgmma mixes operands with one in flight": before_each_wait(
        lambda last: replace(last, operands=(last.operands[1], *last.operands[1:]))
    ),
    "a stage is released with a load from it pending": changed(
        "WARPGROUP.ARRIVE", lambda _: Instruction("LDS", ("R0", "[R1]"))
    ),
    "a register lies above what setmaxnreg left": changed(
        "USETMAXREG", lambda each: replace(each, operands=("0x18",))
    ),
    "a wait has no bound": without("STG"),
}


@pytest.mark.parametrize("hazard", FAULTS)
def test_a_seeded_fault_is_found(compiled, hazard):
    kernel = next(
        each
        for each in compiled["oldest"]
        if "f16-nhwc, by wgmma" in each.name
        and any(opcode.startswith("USETMAXREG") for opcode in each.opcodes)
    )
    (listing,) = listings_of([kernel.path])
    faulty = Listing(FAULTS[hazard](listing.code))
    faulty.has_constant_weights = True
    assert hazard in hazards_of(faulty)


@pytest.mark.parametrize("family", ["wgmma", "sliced"])
def test_only_constant_weights_may_be_loaded_before_the_wait(compiled, family):
    kernel = next(each for each in compiled["oldest"] if f"f16-nhwc, by {family}" in each.name)
    (listing,) = listings_of([kernel.path])
    assert "a global access comes before griddepcontrol.wait" in hazards_of(listing)
