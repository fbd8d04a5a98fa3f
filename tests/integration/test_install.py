"""The example of docs/library.md, built against an installed libquantd."""

import os
import re
import subprocess

import pytest
from harness import BUILD, ROOT, SANITIZED

pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitized library needs a sanitized program")
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL))


def output_of(*command, **env):
    return subprocess.run(command, env=os.environ | env, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    output_of("cmake", "--install", BUILD, "--component", "library", "--prefix", folder)
    return folder


@pytest.fixture
def libraries(prefix):
    return next(prefix.rglob("libquantd.so")).parent


def test_with_cmake(prefix, tmp_path):
    (tmp_path / "example.c").write_text(BLOCKS["c"])
    (tmp_path / "CMakeLists.txt").write_text(BLOCKS["cmake"])
    output_of("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path / "build")
    assert output_of(tmp_path / "build/example") == BLOCKS["text"]


def test_with_pkg_config(libraries, tmp_path):
    (tmp_path / "example.c").write_text(BLOCKS["c"])
    flags = output_of("pkg-config", "--cflags", "--libs", "quantd", PKG_CONFIG_PATH=f"{libraries}/pkgconfig")
    strict = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    output_of("cc", *strict, tmp_path / "example.c", *flags.split(), "-o", tmp_path / "example")
    assert output_of(tmp_path / "example", LD_LIBRARY_PATH=str(libraries)) == BLOCKS["text"]


def test_exports_what_the_headers_declare(prefix, libraries):
    headers = "".join(header.read_text() for header in prefix.rglob("*.h"))
    declared = set(re.findall(r"^QD_API [^(]*?(\w+)\(", headers, re.MULTILINE))
    symbols = output_of("nm", "--dynamic", "--defined-only", libraries / "libquantd.so")
    assert {line.split()[-1] for line in symbols.splitlines()} == declared
