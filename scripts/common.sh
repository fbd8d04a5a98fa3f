# shellcheck shell=bash
# Steps that the scripts share. They do not change the caller's directory.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# httpcore2, which downloads models, overflows on a timeout of several weeks.
((${HF_HUB_ETAG_TIMEOUT:-0} <= 86400)) || export HF_HUB_ETAG_TIMEOUT=86400

install_packages() {
    "$root/scripts/install-packages" "$@"
}

# Stable distributions lag behind: there the compiler is Debian's Clang 22, and CMake comes from PyPI.
find_toolchain() {
    if [[ ! ${CC:-} ]] && (($(cc -dumpversion | cut -d. -f1) < 16)); then
        install_packages clang
        export CC=clang-22
    fi
    cmake -P /dev/stdin <<<'cmake_minimum_required(VERSION 4.4)' &>/dev/null && return
    (QUANTD_VENV='' use_python "$root/.venv-cmake" "$root/cmake/requirements.txt")
    mkdir -p "$root/.venv-cmake/tools" # without its Python, which would hide that of the tests
    ln -sf ../bin/{cmake,cpack,ctest} "$root/.venv-cmake/tools"
    PATH=$root/.venv-cmake/tools:$PATH
}

# configure FOLDER [CMAKE FLAG]...
configure() {
    find_toolchain
    CMAKE_GENERATOR=Ninja cmake -S "$root" -B "$@" --log-level=WARNING ${CI:+-DCMAKE_COMPILE_WARNING_AS_ERROR=ON} >/dev/null
}

# build FOLDER [TARGET]
build() {
    cmake --build "$1" --parallel "$(nproc)" --target "${2:-all}" >&2
}

# use_python FOLDER REQUIREMENTS...: puts a virtual environment with those packages first in PATH.
# QUANTD_VENV names one to use in place of FOLDER.
use_python() {
    venv=${QUANTD_VENV:-$1}
    [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
    export PATH=$venv/bin:$PATH
    local file stamp
    for file in "${@:2}"; do
        stamp=$venv/installed-$(sha256sum <"$file" | cut -c1-16)
        [[ -e $stamp ]] && continue
        echo "Installing ${file#"$root/"}" >&2
        pip install --quiet --disable-pip-version-check --requirement "$file" >&2
        touch "$stamp"
    done
}
