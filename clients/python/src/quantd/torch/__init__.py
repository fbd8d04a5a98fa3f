"""Calibrating a torch module, and running it as a stored model says."""

from quantd.torch._fake_quantize import FakeQuantization, fake_quantize
from quantd.torch._observe import observe
from quantd.torch._onnx_names import onnx_names
from quantd.torch._summarize import summarize

__all__ = ["FakeQuantization", "fake_quantize", "observe", "onnx_names", "summarize"]
