"""What the oldest and the newest NVRTC make of the suite's kernels, and of seeded random ones."""

import statistics
from pathlib import Path

import pytest

each_compiler = pytest.mark.parametrize("age", ["oldest", "newest"])


def of_wgmma(kernels):
    chosen = [kernel for kernel in kernels if kernel.kernel == "wgmma"]
    assert len(chosen) > 100
    return chosen


@each_compiler
def test_no_rule_finds_a_hazard(compiled, age):
    assert {kernel.name: kernel.hazards for kernel in compiled[age] if kernel.hazards} == {}


@each_compiler
def test_no_config_is_an_object_that_loads_cannot_be_folded_from(compiled, age):
    # That is how a class-type template argument is mangled.
    assert [kernel.name for kernel in compiled[age] if b"\0_ZTA" in Path(kernel.path).read_bytes()] == []


@each_compiler
def test_the_suite_has_no_spills(compiled, age):
    assert [k.name for k in compiled[age] if k.name.startswith("suite") and k.spill_bytes] == []


@each_compiler
def test_wgmma_is_not_serialised(compiled, age):
    for kernel in of_wgmma(compiled[age]):
        # The assembler says so too of a setmaxnreg that it ignores.
        assert "Performance Loss" not in kernel.log, kernel.name
        assert not any(opcode.startswith("HMMA") for opcode in kernel.opcodes), kernel.name


def test_only_a_compiler_that_can_leaves_groups_in_flight(compiled):
    for kernel in of_wgmma(compiled["oldest"]):
        # What it can lose is a copy into the registers of A.
        assert set(kernel.waits) == ({0} if kernel.has_a_in_registers else {0, 1}), kernel.name
    for kernel in of_wgmma(compiled["newest"]):
        # 3xTF32 adds each chain to its accumulators, and so must wait for all of it.
        assert (max(kernel.waits) == 0) == (" f32" in kernel.name), kernel.name


def test_the_newest_compiler_makes_as_little_code_as_the_oldest(compiled):
    growth = {}
    for old, new in zip(compiled["oldest"], compiled["newest"], strict=True):
        assert len(new.opcodes) <= 1.25 * len(old.opcodes), new.name
        growth.setdefault(new.kernel, []).append(len(new.opcodes) / len(old.opcodes))
    means = {kernel: statistics.geometric_mean(ratios) for kernel, ratios in growth.items()}
    assert {kernel: mean for kernel, mean in means.items() if mean > 1.05} == {}


def test_the_newest_compiler_spills_as_little_as_the_oldest(compiled):
    old, new = (sum(kernel.spill_bytes for kernel in compiled[age]) for age in ("oldest", "newest"))
    assert new <= old + 64
