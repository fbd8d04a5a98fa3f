"""torch tensors through the client, and quantd.torch."""

import copy
import threading
import weakref

import numpy as np
import pytest
from harness import WITH_TORCH, code_blocks

if not WITH_TORCH:
    pytest.skip("needs QUANTD_TEST_TORCH=1", allow_module_level=True)

import quantd.torch
import torch
from torch import nn

torch.manual_seed(0)
X = torch.randn(6, 8)
TENSORS = {
    "bf16": X.bfloat16(),
    "transposed f16": X.half().T,
    "with a gradient": X.clone().requires_grad_() * 1,
    "expanded": X[0].expand(3, 8),
    "one of a column": X[:1, 5],
    "lazily negated": torch.complex(X, X).conj().imag,
    "channels last": X.reshape(1, 3, 4, 4).to(memory_format=torch.channels_last),
    "scalar": X[0, 0].double(),
    "empty": X[:0].bfloat16(),
}


@pytest.mark.parametrize("tensor", TENSORS.values(), ids=TENSORS)
def test_tensors_of_any_dtype_and_layout_go_there_and_back(client, tensor):
    quantized = client.quantize(tensor, params={"scales": [0.25]})
    torch.testing.assert_close(quantized.data, (tensor * 4).round().to(torch.int8), rtol=0, atol=0)
    torch.testing.assert_close(client.dequantize(quantized), (tensor * 4).round() / 4, rtol=0, atol=0)


def test_8_bit_floats_and_a_state_dict_are_torchs_own(client):
    quantized = client.quantize(X, params={"storage": "f8E4M3FN", "scales": [1]})
    assert torch.equal(quantized.data.view(torch.uint8), X.to(torch.float8_e4m3fn).view(torch.uint8))
    assert torch.equal(
        client.dequantize(X.to(torch.float8_e5m2), params={"scales": [1]}), X.to(torch.float8_e5m2).float()
    )
    norm = nn.BatchNorm1d(4)
    norm.load_state_dict(
        client.dequantize(client.quantize(norm.state_dict(), scheme={"scale_dtype": "bf16"}))
    )
    torch.testing.assert_close(norm.weight.data, torch.ones(4), rtol=0.01, atol=0)
    with pytest.raises(TypeError, match="dense"):
        client.quantize(X.to_sparse(), scheme={})


def awkward_tensor(random):
    special = [0, -0.0, np.nan, np.inf, -np.inf, -65504, -3.2e38, 3.2e38, 1e-42, -1e-45, 1e300, -1e300, 0.1]
    shape = random.choice([0, 1, 3, 17], random.integers(0, 4), p=[0.05, 0.15, 0.3, 0.5])
    values = random.standard_normal(shape) * 10.0 ** random.integers(-42, 37) + random.choice([0, 0, 100])
    values = np.where(
        random.random(shape) < random.choice([0, 0.2, 1]),
        random.choice(random.choice(special, 4), shape),
        values,
    )
    tensor = torch.tensor(values).to(
        [torch.float64, torch.float32, torch.float16, torch.bfloat16][random.integers(4)]
    )
    return tensor.permute(*random.permutation(tensor.ndim)) if tensor.ndim else tensor


def test_a_summary_made_by_torch_is_exactly_the_daemons(client, name):
    random = np.random.default_rng(0)
    for case in range(400):
        tensor = awkward_tensor(random)
        options = {
            "axis": int(random.integers(-tensor.ndim, tensor.ndim)) if tensor.ndim and case % 2 else None,
            "ignore_below": random.choice([None, None, -np.inf, -1e301, -0.1, 0.0]),
            "ignore_above": random.choice([None, None, 1e39, 0.1, 0.0]),
        }
        client.observe(f"{name}-sent", {str(case): tensor}, **options)
        client.merge(name, [quantd.torch.summarize(str(case), tensor, **options)])
    assert client.get_calibration(name).tensors == client.get_calibration(f"{name}-sent").tensors


class Net(nn.Module):
    """With an in-place operation, a module that is called twice, a tuple and a dict."""

    def __init__(self):
        super().__init__()
        self.linear, self.relu, self.lstm = nn.Linear(8, 8), nn.ReLU(inplace=True), nn.LSTM(8, 4)

    def forward(self, x, shift=1.0):
        x = self.relu(self.relu(self.linear(x)) - shift)
        return {"states": self.lstm(x)[0], "count": torch.tensor(len(x))}


def by_hand(net, x):
    linear = net.linear(x)
    first, second = linear.relu(), (linear.relu() - 1).relu()
    states, (hidden, cell) = net.lstm(second)
    tensors = {"<input>": x, "linear": linear, "relu": torch.cat([first, second])}
    return tensors | {"lstm:0": states, "lstm:1.0": hidden, "lstm:1.1": cell}


@pytest.mark.parametrize("on_device", [False, True])
def test_observe_stores_each_activation_as_it_was(client, name, on_device):
    net, batches = Net(), [X * 10**power for power in range(3)]
    with quantd.torch.observe(net, client, name, on_device=on_device, axis=-1):
        for batch in batches:
            net(batch)["states"].sum().backward()
        twin = copy.deepcopy(net)
    net(X), twin(X)
    for batch in batches:
        client.observe(f"{name}-by-hand", by_hand(net, batch), axis=-1)
    assert client.get_calibration(name) == client.get_calibration(f"{name}-by-hand")


def test_names_choose_and_rename(client, name):
    net = Net()
    names = {
        "relu#1": "second",
        "lstm": "l",
        "<output>:states": "y",
        "<input>:shift": "shift",
        "relu#2": "no",
    }
    with pytest.warns(match="seen for relu#2$"), quantd.torch.observe(net, client, name, names):
        net(X, shift=torch.ones(1))
        net(X)
    counts = {each.name: each.count for each in client.get_calibration(name).tensors}
    assert counts == {"second": 96, "l:0": 48, "l:1.0": 8, "l:1.1": 8, "y": 48, "shift": 1}
    with pytest.raises(ValueError, match="'liner'"), quantd.torch.observe(net, client, name, ["liner"]):
        pass


def test_a_slow_daemon_holds_the_module_back_and_bounds_the_copies(client, name, monkeypatch):
    gate, observe, copies, done = threading.Event(), client.observe, weakref.WeakSet(), []

    def slowly(calibration, tensors, **options):
        copies.update(tensors.values())
        assert gate.wait(60)
        return observe(calibration, tensors, **options)

    monkeypatch.setattr(client, "observe", slowly)
    relu, x = nn.ReLU(), torch.ones(1 << 16)
    with quantd.torch.observe(relu, client, name, ["<output>"], max_bytes=3 * x.nbytes):
        training = threading.Thread(target=lambda: [done.append(len(relu(x))) for _ in range(10)])
        training.start()
        while len(done) < 3:
            training.join(0.01)
        training.join(0.2)
        ahead = len(done)
        gate.set()
        training.join()
        relu(x.repeat(4))  # larger than the bound
    assert ahead == 3 and not copies
    assert client.get_calibration(name).tensors[0].count == 14 << 16


def test_an_error_in_the_background_surfaces(client, name):
    relu = nn.ReLU()
    with (
        pytest.raises(quantd.InvalidArgument, match="axis"),
        quantd.torch.observe(relu, client, name, ["<output>"], axis=5),
    ):
        relu(X)
    with (
        pytest.raises(quantd.InvalidArgument, match="axis"),
        quantd.torch.observe(relu, client, name, axis=5, max_bytes=1),
    ):
        relu(X)
        pytest.fail("the second tensor waits for the first, so it meets the error")
    with pytest.raises(KeyError), quantd.torch.observe(relu, client, name):
        raise KeyError
    assert not relu._forward_hooks and "quantd.observe" not in [each.name for each in threading.enumerate()]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "scheme",
    [
        {},
        {"axis": 0, "symmetric": True},
        {"storage": "u4", "block_size": 3},
        {"storage": "i16", "block_shape": [4, 0]},
    ],
    ids=str,
)
def test_fake_quantized_weights_are_the_daemons(client, name, scheme, dtype):
    client.put_model(name, {"entries": [{"name": "weight", "scheme": scheme}], "profile": "torch"})
    linear = nn.Linear(8, 6, dtype=dtype)
    weight, before = linear.weight, linear.weight.detach().clone()
    with quantd.torch.fake_quantize(linear, client, name):
        assert torch.equal(linear.weight, client.fake_quantize(before, name="weight", model=name).data)
        assert not torch.equal(linear.weight, before) or scheme.get("storage") == "i16"
        linear.weight.sum().backward()
    assert linear.weight is weight and torch.equal(weight, before) and weight.grad.mean() > 0.9


def test_activations_are_rounded_with_a_straight_through_gradient(client, name):
    types = {"<input>": "i4:f32, 0.125", "linear.weight": "i8:f32, 0.01", "lstm:0": "i8:f32, 0.0625"}
    entries = [{"name": key, "type": f"!quant.uniform<{text}>"} for key, text in types.items()]
    entries.append({"name": "linear.bias", "bias_of": {"input": "<input>", "weight": "linear.weight"}})
    client.put_model(name, {"entries": entries, "profile": "torch"})
    net, x = Net(), X.clone().requires_grad_()
    plain = net(X, 0)["states"]

    def rounded(key, tensor):
        return client.fake_quantize(tensor, name=key, model=name).data

    weight, bias = rounded("linear.weight", net.linear.weight), rounded("linear.bias", net.linear.bias)
    expected = rounded(
        "lstm:0", net.lstm(nn.functional.linear(rounded("<input>", X), weight, bias).relu())[0]
    )
    with quantd.torch.fake_quantize(net, client, name) as applied:
        states = net(x, 0)["states"]
    states.sum().backward()
    assert torch.equal(states, expected) and torch.equal(net(X, 0)["states"], plain)
    assert torch.equal(x.grad != 0, ((X * 8).round() >= -8) & ((X * 8).round() <= 7))
    assert applied.model == f"{name}@1" and set(applied.weights) == {"linear.weight", "linear.bias"}


@pytest.mark.parametrize(
    ("entry", "text"),
    [
        ({"name": "other", "type": "!quant.uniform<i8:f32, 0.5>"}, "none of the module's"),
        ({"name": "relu", "scheme": {}}, "has a scheme"),
        ({"name": "linear.weight", "scheme": {"storage": "f8E4M3FN"}}, "f8E4M3FN"),
        ({"name_regex": "bias", "type": "!quant.uniform<i8:f32:0, {0.5, 0.5}>"}, "do not fit"),
    ],
)
def test_what_cannot_be_applied_is_named_and_leaves_the_module_alone(client, name, entry, text):
    client.put_model(name, {"entries": [entry]})
    net = Net()
    with pytest.raises(quantd.Error, match=text):
        quantd.torch.fake_quantize(net, client, name)
    assert net.state_dict().keys() == Net().state_dict().keys() and not net._forward_pre_hooks


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.relu, self.clip = (
            nn.Conv2d(3, 3, 1),
            nn.BatchNorm2d(3),
            nn.ReLU(True),
            nn.Hardtanh(-99, 99),
        )
        nn.init.uniform_(self.norm.bias)

    def forward(self, x):
        y = self.clip(self.norm(self.conv(self.relu(x - 1))))
        y += x
        return self.relu(y)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx_names_sees_through_fusing_and_reuse(tmp_path, dynamo):
    import onnx

    block, x, path = Block().eval(), torch.randn(2, 3, 4, 4) * 2, tmp_path / "block.onnx"
    torch.onnx.export(block, (x,), path, input_names=["x"], dynamo=dynamo)
    made = [node.output[0] for node in onnx.load(path).graph.node if node.op_type in ("Relu", "Conv", "Clip")]
    names = quantd.torch.onnx_names(block, path, x)
    assert names == dict(zip(["<input>", "relu#0", "norm", "clip", "relu#1"], ["x", *made], strict=True))
    with pytest.raises(ValueError, match="no activation"):
        quantd.torch.onnx_names(nn.Tanh().eval(), path, x)


def test_the_manuals_example_runs(daemon, monkeypatch):
    monkeypatch.setenv("QUANTD_URL", daemon.url)
    exec("".join(code_blocks("python.md")), variables := {})
    assert variables["model"][0].weight.grad.any()
