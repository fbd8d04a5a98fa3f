"""A folder of src/ includes only itself, the public headers and the folders listed before it."""

import re

import pytest
from harness import ROOT

LIBRARY = ["base", "kernels", "quant"]
LAYERS = [
    *LIBRARY,
    "runtime",
    "formats",
    "store",
    "models",
    "calibration",
    "export",
    "checkpoint",
    "service",
    "server",
    "cli",
]


def includes(folder):
    for path in sorted(folder.rglob("*.[ch]")):
        for header in re.findall(r'^\s*#\s*include\s*["<](.+)[">]', path.read_text(), re.MULTILINE):
            yield path.relative_to(ROOT), header


def test_every_folder_has_a_place():
    assert {path.name for path in (ROOT / "src").iterdir()} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_includes_nothing_above_it(layer):
    above = tuple(f"{name}/" for name in [*LAYERS[LAYERS.index(layer) + 1 :], ".."])
    assert [found for found in includes(ROOT / "src" / layer) if found[1].startswith(above)] == []


@pytest.mark.parametrize("layer", LIBRARY)
def test_the_library_knows_no_messages(layer):
    assert [found for found in includes(ROOT / "src" / layer) if ".pb-c." in found[1]] == []


def test_public_headers_include_no_private_ones():
    private = tuple(f"{name}/" for name in LAYERS)
    assert [found for found in includes(ROOT / "include") if found[1].startswith(private)] == []
