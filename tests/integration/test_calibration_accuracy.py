"""What Solve says from a summary, beside what the raw values give. `pytest -rP` prints the margins."""

import inspect

import ml_dtypes
import numpy as np
import pytest
from calibration_calls import Calibration
from harness import needs_full, needs_torch

DTYPES = {"f32": np.float32, "bf16": ml_dtypes.bfloat16}
SCHEMES = [
    {"storage": "i4", "symmetric": True},
    {"storage": "u4"},
    {"storage": "i8", "symmetric": True},
    {"storage": "u8"},
]
COUNT = 100_000
FAMILIES = {
    "gaussian": lambda random: random.normal(size=COUNT),
    "laplace": lambda random: random.laplace(size=COUNT),
    "relu": lambda random: random.normal(size=COUNT).clip(0),
    "tanh": lambda random: np.tanh(random.normal(0, 3, COUNT)),
    "offset": lambda random: random.normal(100, 0.1, COUNT),
    "outlier": lambda random: np.append(random.normal(size=COUNT), [-90, 400, 1000]),
}


def noise(values, scale, zero_point, low, high):
    scale = np.float32(scale)
    codes = np.clip(np.rint(values / scale), low - zero_point, high - zero_point)
    return float(np.sum(np.square(values - codes * scale, dtype=np.float64)))


def measured_noise(values, params):
    bounds = params["storage_min"], params["storage_max"]
    return noise(values, params["scales"][0], params["zero_points"][0], *bounds)


def decibels(signal, error):
    """Beyond 100 dB all that is left is the rounding of f32."""
    return 10 * np.log10(signal / max(error, signal * 1e-10))


def gains(magnitudes, scales, steps):
    """[scale, k]: what having the first k codes of a side takes off the error, exactly."""
    ordered = np.sort(magnitudes.astype(np.float64))
    onward = np.append(np.cumsum(ordered[::-1])[::-1], 0)
    edges = scales[:, None] * (np.arange(steps) + 0.5)
    first = np.searchsorted(ordered, edges)
    each = 2 * scales[:, None] * (onward[first] - edges * (len(ordered) - first))
    return np.pad(np.cumsum(each, axis=1), ((0, 0), (1, 0)))


def least_noise(values, widest, symmetric):
    """Tries 2,000 scales up to that of minmax, each with every zero point that the scheme allows."""
    low, high = widest["storage_min"], widest["storage_max"]
    scales = widest["scales"][0] * np.append(np.geomspace(0.002, 0.5, 1000), np.linspace(0.5, 1, 1000))
    gain = (
        gains(-values[values < 0], scales, high - low)
        + gains(values[values > 0], scales, high - low)[:, ::-1]
    )
    if symmetric:
        gain[:, np.arange(high - low + 1) != -low] = -np.inf
    scale, below = np.unravel_index(np.argmax(gain), gain.shape)
    return noise(values, scales[scale], low + int(below), low, high)


def prediction_misses(calibration, name, values):
    signal = float(np.sum(np.square(values, dtype=np.float64)))
    for scheme in SCHEMES:
        for method in ("minmax", "percentile", "entropy", "mse"):
            [solved] = calibration.solved(scheme | {"method": method}, names=[name])
            measured = decibels(signal, measured_noise(values, solved["params"]))
            yield abs(min(float(solved["sqnr_db"]), 100) - measured), (name, scheme, method)


def percentile_misses(calibration, name, values):
    wide = values.astype(np.float64)
    for percentile in (99, 99.9, 99.99):
        half = (100 - percentile) / 2
        low, high = np.percentile(wide, [half, 100 - half])
        reach = np.percentile(np.abs(wide), percentile)
        for symmetric, ends in ((False, (min(low, 0), max(high, 0))), (True, (-reach, reach))):
            scheme = {"method": "percentile", "percentile": percentile, "symmetric": symmetric}
            [solved] = calibration.solved(scheme, names=[name])
            for ours, exact in zip((solved["min"], solved["max"]), ends, strict=True):
                yield 100 * abs(ours - exact) / (abs(exact) or 1e-30), (name, scheme)


def mse_misses(calibration, name, values):
    signal = float(np.sum(np.square(values, dtype=np.float64)))
    for scheme in SCHEMES:
        [widest] = calibration.solved(scheme, names=[name])
        [solved] = calibration.solved(scheme | {"method": "mse"}, names=[name])
        assert solved["params"]["scales"] <= widest["params"]["scales"]
        best = least_noise(values, widest["params"], scheme.get("symmetric"))
        yield (
            decibels(signal, best) - decibels(signal, measured_noise(values, solved["params"])),
            (name, scheme),
        )


def torch_misses(calibration, name, values):
    import torch
    from torch.ao.quantization import HistogramObserver

    signal = float(np.sum(np.square(values, dtype=np.float64)))
    for scheme in SCHEMES:
        [solved] = calibration.solved(scheme | {"method": "mse"}, names=[name], profile="torch")
        low, high = solved["params"]["storage_min"], solved["params"]["storage_max"]
        kind = {"dtype": torch.qint8, "qscheme": torch.per_tensor_symmetric} if low else {}
        observer = HistogramObserver(quant_min=low, quant_max=high, **kind)
        observer(torch.from_numpy(values))
        theirs = noise(values, *(part.item() for part in observer.calculate_qparams()), low, high)
        yield (
            decibels(signal, theirs) - decibels(signal, measured_noise(values, solved["params"])),
            (name, scheme),
        )


def synthetic():
    return {name: make(np.random.default_rng(0)) for name, make in FAMILIES.items()}


def outputs(model, names, batch):
    import torch

    found = {}
    for name in names:
        model.get_submodule(name).register_forward_hook(
            lambda _module, _input, output, name=name: found.update({name: output.numpy().copy()})
        )
    with torch.no_grad():
        model.eval()(batch)
    return found


def distilgpt2():
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    model = transformers.AutoModel.from_pretrained("distilbert/distilgpt2")
    tokens = tokenizer(inspect.getdoc(inspect), return_tensors="pt").input_ids[:, :192]
    parts = ("ln_1", "attn.c_attn", "mlp.act", "mlp.c_proj")
    return outputs(model, [*(f"h.{block}.{part}" for block in (0, 2, 5) for part in parts), "ln_f"], tokens)


def resnet18():
    import timm
    import torch
    from skimage import data

    photos = [
        torch.from_numpy(photo).permute(2, 0, 1)[None] / 255 for photo in (data.astronaut(), data.coffee())
    ]
    small = [torch.nn.functional.interpolate(photo, (224, 224), mode="area") for photo in photos]
    batch = (torch.cat(small) - 0.45) / 0.225
    layers = [f"layer{stage}.1.{part}" for stage in (1, 2, 3, 4) for part in ("conv1", "act2")]
    return outputs(timm.create_model("resnet18.a1_in1k", pretrained=True), ["maxpool", *layers, "fc"], batch)


@pytest.fixture(
    scope="module",
    params=[
        synthetic,
        pytest.param(distilgpt2, marks=needs_full),
        pytest.param(resnet18, marks=needs_full),
    ],
)
def activations(request):
    return request.param()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("misses", "most"),
    [
        pytest.param(prediction_misses, 0.5, id="predicted dB"),
        pytest.param(percentile_misses, 1, id="percent from NumPy's percentile"),
        pytest.param(mse_misses, 0.1, id="dB behind a search of the raw values"),
        pytest.param(torch_misses, 0.001, id="dB behind HistogramObserver", marks=needs_torch),
    ],
)
def test_the_summary_stands_in_for_the_values(daemon, name, activations, dtype, misses, most):
    calibration = Calibration(daemon, name)
    found = []
    for tensor, wide in activations.items():
        values = wide.astype(DTYPES[dtype]).ravel()
        calibration.observe(values, tensor).ok()
        found += misses(calibration, tensor, values.astype(np.float32))
    print(len(found), "comparisons; the worst:", max(found, key=lambda miss: miss[0]))
    assert [miss for miss in found if not miss[0] <= most] == []
