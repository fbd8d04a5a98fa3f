# Written by clients/python/generate.py from proto/. Do not edit.
"""The messages of the service, as proto/ defines them."""

from __future__ import annotations

from dataclasses import dataclass, field

__all__ = [
    "AffineParams",
    "BatchResponse",
    "BiasOf",
    "CalibrationInfo",
    "Change",
    "Channels",
    "CheckModelResponse",
    "CheckTypeResponse",
    "DeleteCalibrationResponse",
    "DeleteLabelResponse",
    "DeleteModelResponse",
    "DiffResponse",
    "Entry",
    "ExportResponse",
    "GetCalibrationResponse",
    "GetInfoResponse",
    "GetModelResponse",
    "GetReportResponse",
    "Limits",
    "ListCalibrationsResponse",
    "ListModelsResponse",
    "ListVersionsResponse",
    "Metadata",
    "MinMax",
    "Model",
    "Params",
    "PerAxisParams",
    "Pin",
    "Problem",
    "ResolveResponse",
    "ResolvedTensor",
    "Scheme",
    "SetLabelResponse",
    "SolveResponse",
    "SolvedTensor",
    "TensorInfo",
    "TensorSummary",
    "VersionInfo",
    "WriteModelResponse",
]


@dataclass
class AffineParams:
    scale: float = 0.0
    zero_point: int = 0


@dataclass
class BatchResponse:
    """What one Observe or Merge brought. It is on disk by the time of this reply.

    tensors: By name, each with only its name, count, nonfinite, ignored, min, max and zeros.
    duplicate: The batch_id was known, so nothing was counted.
    skipped: The integer and boolean tensors of a safetensors body.
    """

    tensors: list[TensorSummary] = field(default_factory=list)
    duplicate: bool = False
    skipped: list[str] = field(default_factory=list)


@dataclass
class BiasOf:
    """i32 with zero point 0, and the input's scale times each of the weight's."""

    input: str = ""
    weight: str = ""


@dataclass
class CalibrationInfo:
    """batches: The calls of Observe and Merge that were counted.
    time: Of the last one, in RFC 3339 and UTC.
    """

    name: str = ""
    tensors: int = 0
    batches: int = 0
    time: str = ""


@dataclass
class Change:
    """A tensor, or a regex entry, that the two sides treat differently.

    kind: added, removed or changed.
    fields: What changed: skip, scheme, storage, expressed, layout, scales, zero_points, forced,
        listed (in `tensors`), dtype, shape or order.
    before: Left out where the name resolves to nothing.
    """

    name: str | None = None
    name_regex: str | None = None
    kind: str = ""
    fields: list[str] = field(default_factory=list)
    before: ResolvedTensor | None = None
    after: ResolvedTensor | None = None


@dataclass
class Channels:
    """The range of each channel. Batches may differ in rank, so the axis is counted from both ends,
    and each way is kept while all batches agree on it.

    axis: 0 or more.
    axis_from_end: -1 or less.
    min: Infinity and -Infinity for a channel with no value.
    """

    axis: int | None = None
    axis_from_end: int | None = None
    min: list[float] = field(default_factory=list)
    max: list[float] = field(default_factory=list)


@dataclass
class CheckModelResponse:
    model: str = ""
    problems: list[Problem] = field(default_factory=list)
    tensors_checked: int = 0


@dataclass
class CheckTypeResponse:
    """type: The element type, as MLIR prints it."""

    type: str = ""
    params: Params | None = None


@dataclass
class DeleteCalibrationResponse:
    pass


@dataclass
class DeleteLabelResponse:
    pass


@dataclass
class DeleteModelResponse:
    pass


@dataclass
class DiffResponse:
    """profile_before: The profile of each side. Where they differ, the same parameters can give other
    codes.
    """

    model: str = ""
    against: str = ""
    changes: list[Change] = field(default_factory=list)
    profile_before: str = ""
    profile_after: str = ""


@dataclass
class Entry:
    """Says exactly one thing: params with meta, type, exact, scheme, skip, same_as or bias_of.

    name_regex: PCRE2's syntax, unanchored.
    same_as: Another tensor's parameters, whatever they become.
    exact: Per-tensor or per-axis parameters of any storage type, also the 8-bit floats, which the
        others cannot spell.
    """

    name: str | None = None
    name_regex: str | None = None
    params: list[PerAxisParams] = field(default_factory=list)
    meta: Metadata | None = None
    type: str = ""
    scheme: Scheme | None = None
    skip: bool = False
    same_as: str = ""
    bias_of: BiasOf | None = None
    exact: Params | None = None


@dataclass
class ExportResponse:
    """REST sends `data` alone, as `content_type`."""

    model: str = ""
    version: int = 0
    content_type: str = ""
    data: bytes = b""


@dataclass
class GetCalibrationResponse:
    """tensors: By name, or in the order of `names`."""

    tensors: list[TensorSummary] = field(default_factory=list)


@dataclass
class GetInfoResponse:
    """isa: The kernels in use: scalar, avx2, avx512 or neon.
    memory_in_use_bytes: The part of the memory budget that requests hold now.
    """

    version: str = ""
    isa: str = ""
    workers: int = 0
    limits: Limits | None = None
    memory_in_use_bytes: int = 0


@dataclass
class GetModelResponse:
    model: str = ""
    version: int = 0
    document: Model | None = None


@dataclass
class GetReportResponse:
    """REST sends `data` alone, as `content_type`."""

    content_type: str = ""
    data: bytes = b""


@dataclass
class Limits:
    """max_message_bytes: A body in JSON, protobuf or text format.
    max_file_bytes: A body that is a tensor file.
    max_jobs: Requests that wait for a worker or run on one.
    min_bytes_per_second: The slowest that a client may send or read, after idle_timeout_seconds of
        grace.
    max_rank: The rest are fixed.
    max_message_parts: Messages and strings in the lists of one message.
    max_model_name_bytes: Also of a label.
    max_entries: In a document; also its pins, and its tensors.
    max_match_steps: Of one regex on one name.
    max_model_bytes: Of memory, for one compiled version.
    max_calibration_name_bytes: Also of a batch_id.
    max_batch_ids: Of one calibration.
    max_channels: Of one observed tensor.
    """

    memory_budget_bytes: int = 0
    model_cache_bytes: int = 0
    max_message_bytes: int = 0
    max_file_bytes: int = 0
    max_connections: int = 0
    max_jobs: int = 0
    idle_timeout_seconds: int = 0
    min_bytes_per_second: int = 0
    max_rank: int = 0
    max_tensors: int = 0
    max_file_header_bytes: int = 0
    max_scales_when_empty: int = 0
    max_nesting: int = 0
    max_message_parts: int = 0
    max_model_name_bytes: int = 0
    max_tensor_name_bytes: int = 0
    max_entries: int = 0
    max_regexes: int = 0
    max_regex_bytes: int = 0
    max_match_steps: int = 0
    max_model_bytes: int = 0
    max_resolved_scales: int = 0
    max_page_size: int = 0
    max_calibration_name_bytes: int = 0
    max_calibration_tensors: int = 0
    max_batch_ids: int = 0
    max_channels: int = 0
    max_observed_name_bytes: int = 0


@dataclass
class ListCalibrationsResponse:
    """calibrations: By name.
    next_page_token: Empty on the last page.
    """

    calibrations: list[CalibrationInfo] = field(default_factory=list)
    next_page_token: str = ""


@dataclass
class ListModelsResponse:
    """models: The latest version of each model, by name.
    next_page_token: Empty on the last page.
    """

    models: list[VersionInfo] = field(default_factory=list)
    next_page_token: str = ""


@dataclass
class ListVersionsResponse:
    """versions: Newest first.
    next_page_token: Empty on the last page.
    """

    versions: list[VersionInfo] = field(default_factory=list)
    next_page_token: str = ""


@dataclass
class Metadata:
    """The storage type, and the axis of per-axis parameters."""

    num_bits: int = 0
    quantize_axis: int = 0
    range_min: int = 0
    range_max: int = 0


@dataclass
class MinMax:
    min: float = 0.0
    max: float = 0.0


@dataclass
class Model:
    """One version of a model. Every mlir.quant.QuantizationInfo parses as a Model.

    tensors: Optional: the tensors that the model really has.
    default_meta: The storage type of entries whose own meta names none.
    """

    entries: list[Entry] = field(default_factory=list)
    forced: list[Pin] = field(default_factory=list)
    tensors: list[TensorInfo] = field(default_factory=list)
    default_meta: Metadata | None = None
    profile: str = ""


@dataclass
class Params:
    """real = scale * (code - zero_point). Replies fill in every default.

    storage: i1 to i32, u1 to u32, f8E4M3FN or f8E5M2. Default: i8, or in Dequantize the codes'
        dtype.
    storage_min: The bounds that codes are clamped to. Both 0: the storage type's own.
    expressed: The real dtype that codes stand for. Default: the real tensor's, or else f32.
    zero_points: One for each scale. Default: zeros.
    axis: Per-axis: one scale for each index along this axis. Negative counts from the end.
    block_shape: Sub-channel: a block size for each axis, 0 for the whole axis. A last block may be
        short.
    scale_shape: ceil(shape / block_shape). May be left out where there is a tensor.
    """

    storage: str = ""
    storage_min: int = 0
    storage_max: int = 0
    expressed: str = ""
    scales: list[float] = field(default_factory=list)
    zero_points: list[int] = field(default_factory=list)
    axis: int | None = None
    block_shape: list[int] = field(default_factory=list)
    scale_shape: list[int] = field(default_factory=list)


@dataclass
class PerAxisParams:
    """The parameters of a whole tensor, or of one index along its axis."""

    min_max: MinMax | None = None
    affine_params: AffineParams | None = None


@dataclass
class Pin:
    """Makes a tensor per-tensor with this scale and zero point."""

    name: str = ""
    scale: float = 0.0
    zero_point: int = 0


@dataclass
class Problem:
    """kind: dead_entry, unresolved_tensor, shape_mismatch or target."""

    kind: str = ""
    entry: int | None = None
    tensor: str = ""
    message: str = ""


@dataclass
class ResolveResponse:
    model: str = ""
    tensors: list[ResolvedTensor] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)


@dataclass
class ResolvedTensor:
    """Has params with type, or scheme, or skip.

    source: forced, name or regex.
    entry: Its index in the document's entries. Under a pin, the entry that gives the storage type.
    type: Empty where MLIR cannot spell the parameters exactly.
    """

    name: str = ""
    source: str = ""
    entry: int | None = None
    params: Params | None = None
    type: str = ""
    scheme: Scheme | None = None
    skip: bool = False


@dataclass
class Scheme:
    """How to compute parameters from a tensor's values.

    storage: Default: i8.
    narrow_range: Give up the lowest code.
    axis: Alone: per-axis. With block_size: the axis that is cut into groups, by default -1.
    method: minmax, the default, or mse, which searches for the parameters of least squared error. A
        calibration is also solved by percentile, magnitude and entropy.
    percentile: The share of the values, in percent, that percentile or magnitude keeps. Default:
        99.99.
    scale_dtype: The dtype that scales are rounded to before codes are computed. Default: f32, or
        f64 for an f64 tensor.
    """

    storage: str = ""
    symmetric: bool = False
    narrow_range: bool = False
    axis: int | None = None
    block_size: int = 0
    block_shape: list[int] = field(default_factory=list)
    method: str = ""
    percentile: float = 0.0
    scale_dtype: str = ""


@dataclass
class SetLabelResponse:
    model: str = ""
    version: int = 0
    label: str = ""


@dataclass
class SolveResponse:
    """tensors: By name, or in the order of `names`.
    model: NAME@VERSION, if the request named a model.
    """

    tensors: list[SolvedTensor] = field(default_factory=list)
    model: str = ""
    profile: str = ""


@dataclass
class SolvedTensor:
    """sqnr_db: Predicted, as is the next.
    clipped_fraction: The share of the counted values that saturate.
    min: The range that was chosen. It holds zero.
    nonfinite: The values that took no part.
    """

    name: str = ""
    params: Params | None = None
    sqnr_db: float = 0.0
    clipped_fraction: float = 0.0
    min: float = 0.0
    max: float = 0.0
    nonfinite: int = 0
    ignored: int = 0


@dataclass
class TensorInfo:
    name: str = ""
    dtype: str = ""
    shape: list[int] = field(default_factory=list)


@dataclass
class TensorSummary:
    """All that is known of one tensor's values, as f32. It does not depend on their order.

    count: Of the values that are neither non-finite nor ignored, which the fields from `min` on
        describe.
    zeros: How many values are 0 or -0. They have no key.
    low_bits: The OR of the values' low 16 bits: 0 for bf16. Left out, it is 65535, which is never
        wrong.
    bins: A value's key is its top 20 bits, of which the last 4 are cleared below the top four
        powers of two. Two LEB128 numbers for each key, rising: its distance from the key before (or
        from 0), and its count.
    keys: Merge also takes these two in place of `bins`: rising keys, with no bits to clear, and
        each one's count.
    """

    name: str = ""
    count: int = 0
    nonfinite: int = 0
    ignored: int = 0
    min: float | None = None
    max: float | None = None
    zeros: int = 0
    low_bits: int | None = None
    bins: bytes = b""
    keys: list[int] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    channels: Channels | None = None


@dataclass
class VersionInfo:
    """model: NAME@VERSION.
    time: When it was written, in RFC 3339 and UTC.
    """

    model: str = ""
    name: str = ""
    version: int = 0
    time: str = ""
    author: str = ""
    labels: list[str] = field(default_factory=list)


@dataclass
class WriteModelResponse:
    """The latest version after PutModel, Force or Unforce. A write that changes nothing makes no new
    one.

    forced: All pins of that version.
    """

    model: str = ""
    version: int = 0
    forced: list[Pin] = field(default_factory=list)
