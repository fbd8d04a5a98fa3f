# Written by clients/python/generate.py from proto/. Do not edit.
"""A method for each operation that takes a message, and the options of those that take tensors."""

import abc
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict, TypeVar

from quantd import messages

Fields = Mapping[str, Any]  # a message as in JSON
Reply = TypeVar("Reply")


class DequantizeOptions(TypedDict, total=False):
    """Takes at most one of params, type and model.

    output_dtype: Default: the expressed type.
    """

    params: messages.Params | Fields | None
    type: str | None
    model: str | None
    profile: str | None
    allow_missing: bool | None
    output_dtype: str | None


class ObserveOptions(TypedDict, total=False):
    """tensors: Tensors of one name add up.
    calibration: Created on first use.
    axis: Also keep the range of each channel along this axis. The channels must stay the same.
    batch_id: A repeat is answered, but not counted. The same id with other values is an error.
    ignore_below: Finite values below this count as ignored. Default: -65504, and all below -3e38.
    """

    axis: int | None
    batch_id: str | None
    ignore_below: float | None
    ignore_above: float | None


class QuantizeOptions(TypedDict, total=False):
    """Takes one of params, type, scheme and model, unless every tensor has its own params.

    type: Parameters in MLIR's notation.
    model: NAME, NAME@VERSION or NAME@LABEL. Each tensor is resolved by its name.
    profile: onnx, onnx-1.31, torch or tflite. Default: the model's, or else onnx.
    packed: Pack 2- and 4-bit codes.
    nan: "zero" takes a NaN as 0. Default: "error".
    allow_missing: Pass tensors that the model does not know through unchanged.
    measure: Report each tensor's sqnr_db.
    """

    params: messages.Params | Fields | None
    type: str | None
    scheme: messages.Scheme | Fields | None
    model: str | None
    profile: str | None
    packed: bool | None
    nan: str | None
    allow_missing: bool | None
    measure: bool | None


class Operations(abc.ABC):
    @abc.abstractmethod
    def _call(self, operation: str, reply: type[Reply], /, **fields: object) -> Reply: ...

    def check_type(
        self,
        type: str | None = None,
        *,
        params: messages.Params | Fields | None = None,
        shape: Iterable[int] | None = None,
    ) -> messages.CheckTypeResponse:
        """Calls CheckType. Takes either type or params.

        shape: A tensor's shape to check against.
        """
        return self._call("CheckType", messages.CheckTypeResponse, type=type, params=params, shape=shape)

    def put_model(
        self,
        model: str,
        document: messages.Model | Fields | None = None,
        *,
        profile: str | None = None,
        if_version: int | None = None,
        author: str | None = None,
    ) -> messages.WriteModelResponse:
        """Calls PutModel.

        document: Without `forced`, it keeps the current pins.
        profile: Replaces the document's own profile.
        if_version: Write only if this is the latest version. 0: only if the model does not exist.
        """
        return self._call(
            "PutModel",
            messages.WriteModelResponse,
            model=model,
            document=document,
            profile=profile,
            if_version=if_version,
            author=author,
        )

    def get_model(self, model: str) -> messages.GetModelResponse:
        """Calls GetModel."""
        return self._call("GetModel", messages.GetModelResponse, model=model)

    def delete_model(self, model: str, if_version: int | None = None) -> messages.DeleteModelResponse:
        """Calls DeleteModel. Deletes every version and label. Their version numbers are not used again.

        if_version: Delete only if this is the latest version.
        """
        return self._call("DeleteModel", messages.DeleteModelResponse, model=model, if_version=if_version)

    def list_models(
        self, page_size: int | None = None, *, page_token: str | None = None
    ) -> messages.ListModelsResponse:
        """Calls ListModels.

        page_size: Default: 100. More than 1000 counts as 1000.
        page_token: The previous page's next_page_token.
        """
        return self._call(
            "ListModels", messages.ListModelsResponse, page_size=page_size, page_token=page_token
        )

    def list_versions(
        self, model: str, page_size: int | None = None, *, page_token: str | None = None
    ) -> messages.ListVersionsResponse:
        """Calls ListVersions.

        page_size: Default: 100. More than 1000 counts as 1000.
        page_token: The previous page's next_page_token.
        """
        return self._call(
            "ListVersions",
            messages.ListVersionsResponse,
            model=model,
            page_size=page_size,
            page_token=page_token,
        )

    def set_label(
        self, model: str, label: str | None = None, *, version: int | None = None
    ) -> messages.SetLabelResponse:
        """Calls SetLabel. Creates or moves a label.

        label: Starts with a letter.
        """
        return self._call("SetLabel", messages.SetLabelResponse, model=model, label=label, version=version)

    def delete_label(self, model: str, label: str | None = None) -> messages.DeleteLabelResponse:
        """Calls DeleteLabel."""
        return self._call("DeleteLabel", messages.DeleteLabelResponse, model=model, label=label)

    def resolve(
        self, model: str, names: Iterable[str] | None = None, *, allow_missing: bool | None = None
    ) -> messages.ResolveResponse:
        """Calls Resolve.

        allow_missing: List names that resolve to nothing in `missing`, instead of failing.
        """
        return self._call(
            "Resolve", messages.ResolveResponse, model=model, names=names, allow_missing=allow_missing
        )

    def force(
        self,
        model: str,
        tensors: Iterable[messages.Pin | Fields] | None = None,
        *,
        if_version: int | None = None,
        author: str | None = None,
    ) -> messages.WriteModelResponse:
        """Calls Force.

        if_version: Write only if this is the latest version.
        """
        return self._call(
            "Force",
            messages.WriteModelResponse,
            model=model,
            tensors=tensors,
            if_version=if_version,
            author=author,
        )

    def unforce(
        self,
        model: str,
        names: Iterable[str] | None = None,
        *,
        if_version: int | None = None,
        author: str | None = None,
    ) -> messages.WriteModelResponse:
        """Calls Unforce.

        if_version: Write only if this is the latest version.
        """
        return self._call(
            "Unforce",
            messages.WriteModelResponse,
            model=model,
            names=names,
            if_version=if_version,
            author=author,
        )

    def diff(self, model: str, against: str | None = None) -> messages.DiffResponse:
        """Calls Diff.

        against: The older side: any model's NAME@VERSION or NAME@LABEL, or VERSION, @VERSION or @LABEL
            of this one. Default: the version before.
        """
        return self._call("Diff", messages.DiffResponse, model=model, against=against)

    def check_model(
        self,
        model: str,
        tensors: Iterable[messages.TensorInfo | Fields] | None = None,
        *,
        target: str | None = None,
    ) -> messages.CheckModelResponse:
        """Calls CheckModel.

        tensors: Default: the document's. With none at all, only the target's rules are checked, entry
            by entry.
        target: onnx, tflite, mlir or compressed-tensors. Default: none.
        """
        return self._call(
            "CheckModel", messages.CheckModelResponse, model=model, tensors=tensors, target=target
        )

    def export(
        self, model: str, format: str | None = None, *, encoding: str | None = None
    ) -> messages.ExportResponse:
        """Calls Export.

        format: Such as quantization-info or onnxruntime. docs/models.md lists them, as does the error
            for an unknown one.
        encoding: For quantization-info and tflite: binary (the default), text or json.
        """
        return self._call("Export", messages.ExportResponse, model=model, format=format, encoding=encoding)

    def merge(
        self,
        calibration: str,
        tensors: Iterable[messages.TensorSummary | Fields] | None = None,
        *,
        batch_id: str | None = None,
    ) -> messages.BatchResponse:
        """Calls Merge. A GetCalibrationResponse is a valid body, in JSON and in binary.

        calibration: Created on first use.
        """
        return self._call(
            "Merge", messages.BatchResponse, tensors=tensors, calibration=calibration, batch_id=batch_id
        )

    def get_calibration(
        self, calibration: str, names: Iterable[str] | None = None
    ) -> messages.GetCalibrationResponse:
        """Calls GetCalibration.

        names: Default: all.
        """
        return self._call(
            "GetCalibration", messages.GetCalibrationResponse, calibration=calibration, names=names
        )

    def solve(
        self,
        calibration: str,
        scheme: messages.Scheme | Fields | None = None,
        *,
        profile: str | None = None,
        names: Iterable[str] | None = None,
        model: str | None = None,
        if_version: int | None = None,
        author: str | None = None,
    ) -> messages.SolveResponse:
        """Calls Solve.

        scheme: Per-tensor, or with the method minmax per-axis.
        profile: Default: the model's, or else onnx.
        names: Default: all.
        model: Store the result as this model's next version, in place of entries of the same names.
        if_version: Write only if this is the model's latest version. 0: only if the model does not
            exist.
        """
        return self._call(
            "Solve",
            messages.SolveResponse,
            calibration=calibration,
            scheme=scheme,
            profile=profile,
            names=names,
            model=model,
            if_version=if_version,
            author=author,
        )

    def get_report(
        self,
        calibration: str,
        scheme: messages.Scheme | Fields | None = None,
        *,
        profile: str | None = None,
        names: Iterable[str] | None = None,
    ) -> messages.GetReportResponse:
        """Calls GetReport.

        scheme: These three are as in SolveRequest. Default: i8, by minmax.
        """
        return self._call(
            "GetReport",
            messages.GetReportResponse,
            calibration=calibration,
            scheme=scheme,
            profile=profile,
            names=names,
        )

    def list_calibrations(
        self, page_size: int | None = None, *, page_token: str | None = None
    ) -> messages.ListCalibrationsResponse:
        """Calls ListCalibrations.

        page_size: Default: 100. More than 1000 counts as 1000.
        page_token: The previous page's next_page_token.
        """
        return self._call(
            "ListCalibrations", messages.ListCalibrationsResponse, page_size=page_size, page_token=page_token
        )

    def delete_calibration(self, calibration: str) -> messages.DeleteCalibrationResponse:
        """Calls DeleteCalibration. Also forgets its batch ids."""
        return self._call("DeleteCalibration", messages.DeleteCalibrationResponse, calibration=calibration)

    def get_info(self) -> messages.GetInfoResponse:
        """Calls GetInfo."""
        return self._call(
            "GetInfo",
            messages.GetInfoResponse,
        )
