"""`method: "mse"` has less error than minmax, and than the grid searches that other tools run."""

import ml_dtypes
import numpy as np
import pytest
from test_peers import data_of, send

RANDOM = np.random.default_rng(3)
SHAPE = (256, 512)
DATA = {
    "gaussian": RANDOM.normal(size=SHAPE),
    "laplace": RANDOM.laplace(size=SHAPE) / 50,
    "heavy tails": RANDOM.standard_t(3, SHAPE),
    "one-sided": np.maximum(RANDOM.normal(size=SHAPE), 0),
}


def errors(daemon, values, **scheme):
    """Of each row."""
    fakes = data_of(send(daemon, "fake-quantize", values, scheme=scheme), np.float32)
    return np.square(fakes - values, dtype=np.float64).sum(axis=1)


def grid_error(rows, bits, symmetric, shares):
    """Shrinks each row's range to each share in turn, with bf16 scales."""
    qmax = 2 ** (bits - 1) - 1
    qmin = -qmax - (not symmetric or bits < 8)
    low, high = rows.min(axis=1, keepdims=True, initial=0), rows.max(axis=1, keepdims=True, initial=0)
    widest = (2 * np.maximum(-low, high) if symmetric else high - low) / (qmax - qmin)
    zero_points = 0 if symmetric else np.rint(qmin - low / widest)
    least = np.inf
    for share in shares:
        scales = (widest * share).astype(ml_dtypes.bfloat16).astype(np.float32)
        steps = np.clip(np.rint(rows / scales) + zero_points, qmin, qmax) - zero_points
        least = np.minimum(least, np.square(steps * scales - rows, dtype=np.float64).sum(axis=1))
    return least.sum()


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(("bits", "block"), [(2, 32), (4, 32), (4, 128), (8, 32), (4, 4096), (4, 2**17)])
@pytest.mark.parametrize("data", DATA)
def test_against_grids(daemon, data, bits, block, symmetric):
    rows = DATA[data].astype(np.float32).reshape(-1, block)
    scheme = {"storage": f"i{bits}", "symmetric": symmetric, "axis": 0, "scale_dtype": "bf16"}
    ours = errors(daemon, rows, **scheme, method="mse")
    assert (ours <= errors(daemon, rows, **scheme)).all()
    slack = 1.001 if block > 128 else 1  # a long block's error is so smooth that a grid finds its least too
    for spacing in (100, 25):
        assert ours.sum() < slack * grid_error(rows, bits, symmetric, 1 - np.arange(20) / spacing)


@pytest.mark.parametrize("storage", ["i4", "u8", "i16", "f8E4M3FN", "f8E5M2"])
@pytest.mark.parametrize("blocks", [[1, 32], [1, 100], [32, 1], [0, 1], [5, 7]])
def test_every_layout_gains(daemon, storage, blocks):
    values = DATA["gaussian"].astype(np.float32)
    scheme = {"storage": storage, "block_shape": blocks}
    assert (
        errors(daemon, values, **scheme, method="mse").sum() < 0.97 * errors(daemon, values, **scheme).sum()
    )
