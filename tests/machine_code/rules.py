"""Hazards that the assembler can bring in, and that a simulator of PTX therefore cannot see.

A rule takes a listing and `report(what, instruction)`.
"""

import re

from listing import NO_SCOREBOARD, registers_in

GLOBAL_ACCESS = (
    "LDG.",
    "LDGSTS",
    "STG",
    "LD.",
    "ST.",
    "ATOMG",
    "RED.",
    "REDG",
    "UTMALDG",
    "UTMASTG",
    "UBLKCP",
)


def loads_weights(each):
    """Only constants and packed weights are loaded in whole lines, or by a map that is not im2col."""
    return (each.is_a("LDG") and "LTC128B" in each.opcode) or each.is_a("UTMALDG.2D")


def gives_up(each):
    """The store to address 0 with which a wait times out."""
    return each.is_a("STG.E.STRONG.SYS") and bool(each.guard)


def dependent_launch(listing, report):
    def step(each, waited):
        if each.is_a(*GLOBAL_ACCESS) and not gives_up(each):
            if not waited and not (listing.has_constant_weights and loads_weights(each)):
                report("a global access comes before griddepcontrol.wait", each)
            # The compiler may move such a load above the wait.
            if "CONSTANT" in each.opcode:
                report("a load is not coherent", each)
        return waited or (each.opcode == "ACQBULK" and not each.guard)

    reached = listing.walk(False, step)
    for at, each in enumerate(listing.code):
        if at not in reached and each.is_a("HGMMA", "SYNCS", *GLOBAL_ACCESS):
            report("no path that the rules follow leads here", each)


def registers_in_flight(listing, report):
    """The state has the A operands and the accumulators of each group, the open one last."""
    empty = (frozenset(), frozenset())

    def step(each, groups):
        if each.is_a("WARPGROUP.DEPBAR"):
            return groups[-1 - int(each.operands[1], 16) :]
        if each.is_a("HGMMA"):
            columns = int(re.search(r"64x(\d+)x", each.opcode)[1])
            a, accumulators = registers_in(each.operands[1], 4), registers_in(each.operands[0], columns // 2)
            if any(accumulators & other_a or a & other_sums for other_a, other_sums in groups):
                report("a wgmma mixes operands with one in flight", each)
            groups = (*groups[:-1], (groups[-1][0] | a, groups[-1][1] | accumulators))
            # A wait cannot leave more than 8 in flight, so older ones tell nothing more.
            return (*groups, empty)[-9:] if "gsb0" in each.operands else groups
        if any(each.written & a for a, _ in groups):
            report("A of a wgmma in flight is overwritten", each)
        if any(each.named & accumulators for _, accumulators in groups):
            report("accumulators in flight are touched", each)
        if each.opcode == "EXIT" and len(groups) > 1:
            report("a thread exits with a wgmma in flight", each)
        return groups

    listing.walk((empty,), step)


def stage_release(listing, report):
    """Shared loads complete in order, so one with no scoreboard is done when a later one is.

    An arrival that follows a wgmma's wait frees that wgmma's B, which no load reads.
    """

    def step(each, state):
        pending, since_wait = state
        if done := {board for board in pending - {NO_SCOREBOARD} if each.awaited >> board & 1}:
            pending -= done
        if re.match(r"LDSM|LDS\b", each.opcode) and each.operands[0] != "RZ":
            return pending - {NO_SCOREBOARD} | {each.scoreboard}, True
        if each.is_a("SYNCS.ARRIVE") and ".RED" not in each.opcode and pending and since_wait:
            report("a stage is released with a load from it pending", each)
        return pending, since_wait and not each.is_a("WARPGROUP.DEPBAR")

    listing.walk((frozenset(), False), step)


def register_budget(listing, report):
    def step(each, budget):
        if each.is_a("USETMAXREG"):
            return int(each.operands[-1], 16)
        if max(each.named, default=0) >= budget:
            report("a register lies above what setmaxnreg left", each)
        return budget

    listing.walk(256, step)


def bounded_waits(listing, report):
    """A test of an mbarrier that can run again, with no work between, passes the store that gives up."""
    for at, test in enumerate(listing.code):

        def step(each, _, test=test):
            if each is test:
                report("a wait has no bound", each)
            is_work = each.is_a("HGMMA", "LDS", "LDG", "ELECT", "UTMA", "SYNCS.ARRIVE", "ARRIVES")
            return None if each is test or gives_up(each) or is_work else ()

        if test.is_a("SYNCS.PHASECHK"):
            listing.walk((), step, at + 1)


def hazards_of(listing):
    """The first instruction at which each kind of hazard shows."""
    found = {}
    has_wgmma = any(each.is_a("HGMMA") for each in listing.code)
    hopper_rules = (registers_in_flight, stage_release, register_budget, bounded_waits) if has_wgmma else ()
    for rule in (dependent_launch, *hopper_rules):
        rule(listing, lambda what, each: found.setdefault(what, str(each)))
    return found
