"""The Python client on a GPU gives what it gives on the CPU."""

import pytest
from harness import WITH_TORCH, Daemon

if not WITH_TORCH:
    pytest.skip("needs QUANTD_TEST_TORCH=1", allow_module_level=True)

import numpy as np
import quantd.torch
import torch
from test_python_torch import awkward_tensor
from torch import nn

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DTYPES = [torch.float32, torch.bfloat16, torch.float16]
X = torch.randn(1024, 768, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module", params=["tcp", "unix"])
def client(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    with Daemon(folder / "data", "--listen", f"unix:{folder}/s") as daemon:
        yield quantd.Client(daemon.url if request.param == "tcp" else f"unix:{folder}/s")


def assert_same(on_gpu, on_cpu):
    assert (
        on_gpu.is_cuda and on_gpu.dtype == on_cpu.dtype and torch.equal(on_gpu.cpu().float(), on_cpu.float())
    )


def keep_busy():
    """Work that is queued after this has not begun by the time that Python goes on."""
    torch.cuda._sleep(50_000_000)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "scheme", [{}, {"storage": "i4", "block_size": 128}, {"storage": "f8E4M3FN", "axis": 0}]
)
def test_tensors_go_there_and_back_on_any_stream(client, dtype, scheme):
    x = X.to(dtype).T
    expected = client.quantize(x * 2, scheme=scheme, packed=True)
    with torch.cuda.stream(torch.cuda.Stream()):
        on_gpu = x.cuda().requires_grad_()
        keep_busy()
        got = client.quantize(on_gpu * 2, scheme=scheme, packed=True)
        for part in ("data", "scales", "zero_points"):
            assert_same(getattr(got, part), getattr(expected, part))
        assert got.params == expected.params
        assert_same(restored := client.dequantize(got), client.dequantize(expected))
        given = vars(got.layout) | {"scales": got.scales.flatten(), "zero_points": got.zero_points.flatten()}
        assert_same(client.fake_quantize(on_gpu * 2, params=given).data, restored.cpu())


def test_a_summary_is_that_of_the_cpu():
    random = np.random.default_rng(1)
    for case in range(400):
        tensor = awkward_tensor(random)
        options = {
            "axis": 0 if tensor.ndim and case % 2 else None,
            "ignore_below": [None, None, 0.0][case % 3],
        }
        assert quantd.torch.summarize("x", tensor.cuda(), **options) == quantd.torch.summarize(
            "x", tensor, **options
        )


@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("has_stream", [False, True])
def test_observe_gives_the_calibration_of_the_same_values_on_the_cpu(
    client, name, dtype, on_device, has_stream
):
    model = nn.Sequential(nn.Linear(768, 768), nn.ReLU(inplace=True)).to("cuda", dtype)
    batches = [X.to("cuda", dtype) * scale for scale in range(1, 6)]
    torch.cuda.synchronize()
    with (
        torch.cuda.stream(torch.cuda.Stream() if has_stream else None),
        quantd.torch.observe(model, client, name, on_device=on_device, axis=-1, max_bytes=8 << 20),
    ):
        for batch in batches:
            keep_busy()
            model(batch).sum().backward()
    for batch in batches:
        linear = model[0](batch).cpu()
        client.observe(f"{name}-cpu", {"<input>": batch.cpu(), "0": linear, "1": linear.relu()}, axis=-1)
    assert client.get_calibration(name) == client.get_calibration(f"{name}-cpu")


@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.parametrize("scheme", [{}, {"axis": 0, "symmetric": True}, {"storage": "u4", "block_size": 100}])
def test_fake_quantization_and_its_gradient_are_those_of_the_cpu(client, name, dtype, scheme):
    entries = [
        {"name": "weight", "scheme": scheme},
        {"name": "<input>", "type": "!quant.uniform<i8:f32, 0.013>"},
    ]
    client.put_model(name, {"entries": entries, "profile": "torch"})
    results = []
    for device in ("cuda", "cpu"):
        module = nn.LayerNorm(X.shape, device=device, dtype=dtype)
        weight, x = module.weight, X.to(device, dtype, copy=True).requires_grad_()
        weight.data.copy_(X)
        module.forward = lambda x, module=module: torch.stack([x, module.weight])
        with quantd.torch.fake_quantize(module, client, name):
            (y := module(x)).sum().backward()
        results.append((y.detach(), x.grad, weight.grad))
    for on_gpu, on_cpu in zip(*results, strict=True):
        assert_same(on_gpu, on_cpu)
    assert 0.8 < x.grad.float().mean() < 0.95
