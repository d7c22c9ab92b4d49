# shellcheck shell=bash
# Sourced by the other scripts: moves to the repository's root, and installs what is missing.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# The package tests build the library again in other folders, and share this build's objects through ccache.
export CCACHE_BASEDIR=${CCACHE_BASEDIR:-$PWD} CCACHE_NOHASHDIR=1

# Debian packages.
need_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This system has no dpkg, so make sure that it has its own forms of: $*" >&2
    return
  fi
  local missing=() package as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}

# The Python packages of a requirements file, in .deps/venv or in the environment named second.
need_python() {
  local venv=${2:-.deps/venv} stamp
  stamp=$venv/installed-$(sha256sum <"$1" | cut -c1-16)
  [[ -e $stamp ]] && return
  need_packages python3-venv python3-dev
  [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --no-compile --requirement "$1" >&2
  touch "$stamp"
}

# The wheels of a requirements file, without their dependencies, unpacked in the folder named second.
need_wheels() {
  local stamp
  stamp=$2/installed-$(sha256sum <"$1" | cut -c1-16)
  [[ -e $stamp ]] && return
  need_packages python3-venv
  [[ -x .deps/venv/bin/pip ]] || python3 -m venv .deps/venv
  rm -rf "$2"
  .deps/venv/bin/pip install --quiet --no-compile --no-deps --target "$2" --requirement "$1" >&2
  touch "$stamp"
}

# CUDA 13's headers, NVRTC and cuDNN: the toolkit's if it has them all, else NVIDIA's wheels in .deps/cuda.
need_cuda() {
  local toolkit=${CUDA_HOME:-/usr/local/cuda}
  if [[ -e $toolkit/lib64/libnvrtc.so.13 && (-e $toolkit/include/cudnn.h || -e /usr/include/cudnn.h) ]]; then return; fi
  need_wheels cmake/cuda-requirements.txt .deps/cuda
}

has_gpu() { nvidia-smi --list-gpus 2>/dev/null | grep -q GPU; }
