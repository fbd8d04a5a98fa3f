"""Counts a tensor's values with torch's operators, into the summary that the daemon would make of them."""

import math
from typing import Any

import numpy as np
import torch

from quantd._protobuf import varints
from quantd.errors import InvalidArgument
from quantd.messages import Channels, TensorSummary

Integers = np.ndarray[Any, Any]
LOWEST_F16, HIGHEST_MASK = -65504.0, -3e38  # attention masks
KEY_SHIFT, KEY_MASK, MAGNITUDE = 12, 0xFFFFF, 0x7FFFFFFF


def _as_f32(bound: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(bound))


def _sieve(
    tensor: torch.Tensor, values: torch.Tensor, below: float | None, above: float | None
) -> tuple[torch.Tensor, int]:
    """Which values count, and how many are not finite. The rest are ignored."""
    least, most = HIGHEST_MASK if below is None else below, math.inf if above is None else above
    if math.isnan(least) or math.isnan(most) or (below is not None and least > most):
        raise InvalidArgument(
            f"ignore_below is {below} and ignore_above is {above}; they must be numbers in order"
        )
    finite = values.isfinite()
    kept = finite & (values >= _as_f32(least)) & (values <= _as_f32(most))
    if below is None:
        kept &= values != LOWEST_F16
    if tensor.dtype == torch.float64:  # a value too large for f32 is still ignored if it is past a bound
        finite |= tensor.isfinite() & ((tensor < least) | (tensor > most))
    return kept, values.numel() - int(finite.sum())


def _ranges(values: torch.Tensor, kept: torch.Tensor, axis: int | None) -> tuple[list[float], list[float]]:
    channels = 1 if axis is None else values.shape[axis]
    if not values.numel():
        return [math.inf] * channels, [-math.inf] * channels
    others = [each for each in range(values.ndim + 1) if each != axis]  # with one more, so never none
    least = values.where(kept, math.inf).unsqueeze(-1).amin(others)
    most = values.where(kept, -math.inf).unsqueeze(-1).amax(others)
    return (least.reshape(-1) + 0.0).tolist(), (most.reshape(-1) + 0.0).tolist()  # -0 becomes 0


def _bins(keys: Integers, counts: Integers, largest: float) -> bytes:
    """As docs/calibration.md has them. Lists of keys would take longer to write than to count."""
    top_exponent = int(np.float32(largest).view(np.int32)) >> 23
    keys = np.where((keys >> 11 & 0xFF) < top_exponent - 3, keys & ~15, keys)
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    return varints(np.stack([np.diff(keys[starts], prepend=0), np.add.reduceat(counts, starts)], 1).ravel())


def _count(values: torch.Tensor, kept: torch.Tensor, largest: float, summary: TensorSummary) -> None:
    bits = values.view(torch.int32)
    bits = bits[kept & (bits & MAGNITUDE != 0)]
    summary.zeros, summary.low_bits = summary.count - len(bits), 0
    if not len(bits):
        return
    counts = torch.bincount((bits >> KEY_SHIFT) & KEY_MASK)
    keys = counts.nonzero().reshape(-1)
    summary.bins = _bins(keys.cpu().numpy(), counts[keys].cpu().numpy(), largest)
    while len(bits) > 1 << 16:  # torch has no reduction by OR
        half = (len(bits) + 1) // 2
        bits = bits[:half] | bits[-half:]
    summary.low_bits = int(np.bitwise_or.reduce(bits.cpu().numpy())) & 0xFFFF


def summarize(
    name: str,
    tensor: torch.Tensor,
    *,
    axis: int | None = None,
    ignore_below: float | None = None,
    ignore_above: float | None = None,
) -> TensorSummary:
    """Merging this adds exactly what observing would. It runs on the tensor's device."""
    if tensor.dtype not in (torch.float64, torch.float32, torch.float16, torch.bfloat16):
        raise InvalidArgument(
            f'tensor "{name}" is {tensor.dtype}; only f64, f32, f16 and bf16 can be observed'
        )
    if axis is not None and not -tensor.ndim <= axis < tensor.ndim:
        raise InvalidArgument(f'tensor "{name}" has rank {tensor.ndim}, so it has no axis {axis}')
    values = tensor.detach().resolve_neg().float()
    kept, nonfinite = _sieve(tensor.detach(), values, ignore_below, ignore_above)
    count = int(kept.sum())
    summary = TensorSummary(name, count, nonfinite=nonfinite, ignored=values.numel() - count - nonfinite)
    axis = None if axis is None else axis % values.ndim
    least, most = _ranges(values, kept, axis)
    if axis is not None:
        summary.channels = Channels(axis=axis, axis_from_end=axis - values.ndim, min=least, max=most)
    if count:
        summary.min, summary.max = min(least), max(most)
        _count(values, kept, max(abs(summary.min), abs(summary.max)), summary)
    return summary
