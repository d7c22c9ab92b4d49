"""The ways to get convolt that build it afresh, each from a git copy of the working tree."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from gpu import ROOT
from programs import (
    BUILD,
    CUDA_INCLUDE,
    READ,
    SIMULATOR,
    assert_the_command_reads_digits,
    assert_the_example_reads_digits,
    cached,
    copy_digits,
    run,
)
from snippets import snippets

# With this and the same compiler, pip's builds find most of their objects in ccache.
LIKE_THE_MAIN_BUILD = "--config-settings=cmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON"

READ_DIGITS = """
import convolt, numpy
for device in ("cpu", "cuda"):
    model = convolt.load("net.txt", "weights.safetensors", dtype="f16", device=device)
    print("", *model(numpy.load("drawn.npy")).argmax(1))
print(next(line.split()[-1] for line in open("/proc/self/maps") if "libnvrtc.so" in line))
"""


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("builds")


@pytest.fixture(scope="module")
def building(scratch):
    """The environment of a build."""
    compiler = {"CXX": cached("CMAKE_CXX_COMPILER")}
    if shutil.which("ccache"):
        compiler["CMAKE_CXX_COMPILER_LAUNCHER"] = "ccache"
    return compiler | {"CCACHE_BASEDIR": str(scratch), "CCACHE_NOHASHDIR": "1", "TMPDIR": str(scratch)}


@pytest.fixture(scope="module")
def repository(scratch):
    copy = scratch / "repository"
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", folder=ROOT).split(
        "\0"
    ):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    run("git", "init", "--quiet", "--initial-branch=main", folder=copy)
    run("git", "add", "--all", folder=copy)
    run(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=",
        "commit",
        "--no-gpg-sign",
        "-qm",
        "Copy",
        folder=copy,
    )
    return copy


def test_fetch_content_builds_only_the_library(scratch, repository, building):
    app = shutil.copytree(ROOT / "examples/cpp", copy_digits(scratch / "app"), dirs_exist_ok=True)
    (app / "exact_buffers.cpp").rename(app / "main.cpp")
    (fetch,) = [code for code in snippets("cpp.md", "cmake") if "FetchContent" in code]
    lists = (
        f"cmake_minimum_required(VERSION 3.24)\nproject(app CXX)\n{fetch.replace('URL', repository.as_uri())}"
    )
    (app / "CMakeLists.txt").write_text(lists)
    absent = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("GTest", "benchmark", "CLI11", "Python")]
    settings = ["-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", f"-DCONVOLT_CUDA_INCLUDE={CUDA_INCLUDE}", *absent]
    run("cmake", "-GNinja", "-Bbuild", *settings, folder=app, env=building)

    commands = {
        unit["file"]: unit["command"]
        for unit in json.loads((app / "build/compile_commands.json").read_text())
    }
    assert not [
        file for file in commands if re.search("convolt-src/(tests|bench|python|host/(cli|compare))/", file)
    ]
    assert not re.search(" -W|-fvisibility|FMT|cuda", commands[str(app / "main.cpp")])
    run("cmake", "--build", "build", folder=app, env=building)
    assert_the_example_reads_digits(app / "build/app", app)


def test_each_fetched_dependency_is_found_where_its_release_has_it(tmp_path):
    """Nothing is downloaded: the system's headers stand in, laid out as in the releases."""
    releases = {
        "fmt": "include/fmt",
        "json": "include/nlohmann",
        "protozero": "include/protozero",
        "cli11": "include/CLI",
        "xxhash": "xxhash.h",
    }
    folders = [
        f"-DFETCHCONTENT_SOURCE_DIR_CONVOLT_{name.upper()}={tmp_path / name}" for name in [*releases, "stb"]
    ]
    for name, part in releases.items():
        (tmp_path / name / part).parent.mkdir(parents=True)
        run("cp", "-r", Path("/usr/include", Path(part).name), tmp_path / name / part, folder=tmp_path)
    shutil.copytree("/usr/include/stb", tmp_path / "stb")
    run(
        "cmake",
        "-GNinja",
        "-S",
        ROOT,
        "-Bbuild",
        "-DCONVOLT_FETCH=ON",
        "-DCONVOLT_DEVELOP=OFF",
        "-DCONVOLT_UNITY=OFF",
        "-DCMAKE_BUILD_TYPE=Debug",
        *folders,
        folder=tmp_path,
    )
    users = ["io/image", "summary/json", "import/onnx/wire", "runtime/cache"]
    objects = [f"host/CMakeFiles/convolt_core.dir/{name}.cpp.o" for name in users]
    run("ninja", "-Cbuild", *objects, "host/cli/CMakeFiles/convolt_cli.dir/main.cpp.o", folder=tmp_path)
    headers = run("ninja", "-Cbuild", "-t", "deps", folder=tmp_path)
    assert not re.search("/usr/include/(fmt|nlohmann|protozero|CLI|stb|xxhash)", headers)


@pytest.fixture(scope="module")
def wheel(repository, building):
    shutil.rmtree(BUILD / "dist", ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "wheel", "--no-deps", LIKE_THE_MAIN_BUILD]
    run(*pip, "--wheel-dir", BUILD / "dist", ".", folder=repository, env=building)
    (built,) = BUILD.glob("dist/convolt-*.whl")
    return built


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_installs_all_that_it_needs(request, tmp_path, repository, building, source):
    what = request.getfixturevalue("wheel") if source == "wheel" else f"git+{repository.as_uri()}"
    folder, python = copy_digits(tmp_path), tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", "venv", folder=folder)
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", LIKE_THE_MAIN_BUILD]
    run(*pip, what, folder=folder, env=building)

    cold = SIMULATOR | {"CONVOLT_CACHE_DIR": str(folder / "cache")}
    on_cpu, on_gpu, nvrtc = run(python, "-c", READ_DIGITS, folder=folder, env=cold).splitlines()
    assert on_cpu == on_gpu == READ
    assert Path(nvrtc).is_relative_to(folder / "venv")
    assert_the_command_reads_digits(folder / "venv/bin/convolt", folder, cold)
    (package,) = folder.glob("venv/lib/*/site-packages/convolt")
    assert all((package / name).exists() for name in ("py.typed", "_core.pyi", "torch/__init__.py"))
