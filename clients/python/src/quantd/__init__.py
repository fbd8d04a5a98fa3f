"""The client of the quantd quantization service. `quantd.torch` and `quantd.onnx` are imported separately."""

from quantd._client import Client as Client
from quantd._tensors import Quantized as Quantized
from quantd.errors import *  # noqa: F403
from quantd.messages import *  # noqa: F403
