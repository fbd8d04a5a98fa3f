"""Counts a tensor's values with torch's operators, into the summary that the daemon would make of them."""

import math

import numpy as np
import torch

from quantd.errors import InvalidArgument
from quantd.messages import Channels, TensorSummary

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


def _count(values: torch.Tensor, kept: torch.Tensor, summary: TensorSummary) -> None:
    bits = values.view(torch.int32)
    has_key = kept & (bits & MAGNITUDE != 0)
    keyed = int(has_key.sum())
    bits = bits.where(has_key, 0).reshape(-1)
    counts = torch.bincount((bits >> KEY_SHIFT) & KEY_MASK)
    counts[0] -= bits.numel() - keyed
    keys = counts.nonzero().reshape(-1)
    summary.keys, summary.counts, summary.zeros = keys.tolist(), counts[keys].tolist(), summary.count - keyed
    low_halves = torch.bincount(bits & 0xFFFF).nonzero()
    summary.low_bits = int(np.bitwise_or.reduce(low_halves.cpu().numpy(), axis=None))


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
        _count(values, kept, summary)
    return summary
