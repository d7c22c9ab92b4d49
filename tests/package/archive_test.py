"""The main build's CPack archive, unpacked elsewhere, with the examples and the manual built against it."""

import re
import shutil

import pytest
from gpu import ROOT
from programs import (
    BUILD,
    CUDA_INCLUDE,
    READ,
    SIMULATOR_AND_NVRTC,
    assert_the_command_reads_digits,
    assert_the_example_reads_digits,
    copy_digits,
    run,
)
from snippets import snippets


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return copy_digits(tmp_path_factory.mktemp("user"))


@pytest.fixture(scope="module")
def prefix(folder):
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", "packed", folder=folder)
    (archive,) = folder.glob("packed/convolt-*.tar.gz")
    (folder / "prefix").mkdir()
    run("tar", "-xf", archive, "--strip-components=1", "-C", "prefix", folder=folder)
    shutil.rmtree(folder / "packed")
    return folder / "prefix"


def build(source, prefix):
    cuda = [f"-DCUDA_INCLUDE={CUDA_INCLUDE}", f"-DCUDA_DRIVER={BUILD}/sim/libcuda.so.1"]
    run("cmake", "-GNinja", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}", *cuda, folder=source)
    run("cmake", "--build", "build", folder=source)
    return source / "build"


def test_the_library_is_small_and_exports_only_its_api(prefix):
    library = prefix / "lib/libconvolt.so"
    assert library.stat().st_size < 10_000_000
    headers = "".join(path.read_text() for path in prefix.glob("include/convolt/*"))
    symbols = run("nm", "-DC", "--defined-only", "--format=just-symbols", library, folder=prefix).splitlines()
    assert len(symbols) > 100
    for symbol in symbols:
        name = re.match(r"(?:[a-z ]+ for )?convolt::(\w+)", symbol)
        assert name, symbol
        assert re.search(rf"CONVOLT_API[^;(]* {name[1]}\b", headers), symbol


def test_nothing_points_at_the_checkout_or_at_cuda(prefix):
    dynamic = run("readelf", "-d", "lib/libconvolt.so", "bin/convolt", folder=prefix)
    assert not re.search(r"runpath: .*(\[:|::|:\])", dynamic + run("readelf", "-d", "convolt", folder=BUILD))
    # A build against NVIDIA's wheels rightly remembers where they are.
    dynamic = dynamic.replace(f"{ROOT}/.deps/cuda", "")
    texts = [path.read_text() for path in prefix.glob("lib/cmake/convolt/*")]
    assert not any(str(ROOT) in text for text in [dynamic, *texts])
    assert not re.search("libcu|libnv", dynamic)
    assert not re.search(
        "libfmt.* => /(usr|lib)", run("ldd", "lib/libconvolt.so", "bin/convolt", folder=prefix)
    )


def test_the_command(prefix, folder):
    assert_the_command_reads_digits(prefix / "bin/convolt", folder, SIMULATOR_AND_NVRTC)


def test_the_examples(prefix, folder):
    programs = build(shutil.copytree(ROOT / "examples/cpp", folder / "examples"), prefix)
    assert_the_example_reads_digits(programs / "exact_buffers", folder)
    assert run(programs / "own_buffers", folder=folder, env=SIMULATOR_AND_NVRTC) == "1x1x2x2: 0 3 0 7\n"
    assert run(programs / "two_streams", ".", folder=folder, env=SIMULATOR_AND_NVRTC).endswith(
        f"read{READ}\n"
    )


def test_the_manual(prefix, folder):
    """A page's snippets are one function. One that needs CUDA's runtime API is only compiled."""
    source = folder / "manual"
    source.mkdir()
    pages = [snippets(page, "cpp") for page in ("cpp.md", "from-cudnn.md")]
    whole = [code for page in pages for code in page if code.startswith("#include")]
    bodies = "".join("{\n" + "".join(code for code in page if code not in whole) + "}\n" for page in pages)
    head = "#include <convolt/convolt.hpp>\n#include <iostream>\nusing namespace convolt;\n"
    (source / "main.cpp").write_text(f"{head}int main() {{\n{bodies}}}\n")
    (find_package,) = [code for code in snippets("cpp.md", "cmake") if "find_package" in code]
    (source / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.24)\nproject(app CXX)\n{find_package}"
    )
    printed = run(build(source, prefix) / "app", folder=folder, env=SIMULATOR_AND_NVRTC).splitlines()
    promised = re.findall(r"// prints: (.*)", bodies)
    assert promised
    assert [line for line in printed if line in promised] == promised

    (with_runtime,) = whole
    (source / "runtime.cpp").write_text(with_runtime)
    run(
        "c++",
        "-std=c++20",
        "-fsyntax-only",
        f"-I{prefix}/include",
        f"-I{CUDA_INCLUDE}",
        "runtime.cpp",
        folder=source,
    )
