"""The Python client's use of shared memory."""

import contextlib
import gc
import os
import pickle
import signal
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
import quantd
from harness import Daemon, needs_torch
from wire import metric, wait_until

MIB = 1 << 20
X = np.random.default_rng(0).standard_normal((1021, 1027), np.float32)
ONE = {"params": {"scales": [1]}}
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def start(folder, *flags):
    daemon = Daemon(folder / "data", "--listen", f"unix:{folder}/s", *flags)
    daemon.unix = f"unix:{folder}/s"
    return daemon


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with start(tmp_path_factory.mktemp("host")) as daemon:
        yield daemon


@pytest.fixture
def local(host):
    """A client that notes the size of each body that it sends."""
    with quantd.Client(host.unix) as client:
        client.sent = sent = []
        attempt = client._transport.attempt
        client._transport.attempt = lambda *call: sent.append(call[1].size) or attempt(*call)
        yield client


def is_shared(array):
    with open("/proc/self/maps") as lines:
        for span, rights, *_ in map(str.split, lines):
            start, end = (int(each, 16) for each in span.split("-"))
            if start <= array.ctypes.data < end:
                return rights.endswith("s")


def full(value):
    return np.full(MIB, value, np.float32)


def echo(client, value):
    return client.quantize(full(value), **ONE).data


def same(ours, theirs):
    assert (ours.dtype, ours.shape, ours.tobytes()) == (theirs.dtype, theirs.shape, theirs.tobytes())


OPTIONS = [
    {"params": {"scales": [0.02], "zero_points": [-3]}, "measure": True},
    {"params": {"storage": "i20", "scales": X[0] ** 2 + 1e-3, "zero_points": range(-500, 527), "axis": -1}},
    {"params": quantd.Params("u8", 1, 200, scales=[0.1] * 1021, block_shape=[1, 0])},
    {"type": "!quant.uniform<i32:f32, 0.5>"},
    {"scheme": {"storage": "u2", "block_size": 256}, "packed": True},
    {"scheme": {"storage": "i4", "axis": 0}, "packed": True},
    {"scheme": {"storage": "f8E4M3FN", "axis": 1, "scale_dtype": "bf16"}},
]


@pytest.mark.parametrize("options", OPTIONS)
def test_results_are_those_of_the_socket(local, client, options):
    x = local.empty(X.shape)
    x[:] = X
    ours, theirs = local.quantize(x, **options), client.quantize(X, **options)
    for part in ("data", "scales", "zero_points"):
        same(getattr(ours, part), getattr(theirs, part))
    for part in ("dtype", "shape", "layout", "clipped", "profile"):
        assert getattr(ours, part) == getattr(theirs, part)
    same(local.fake_quantize(x, **options).data, client.fake_quantize(X, **options).data)
    assert is_shared(ours.data) and max(local.sent) < 50_000
    for real in (None, "f64"):
        same(local.dequantize(ours, output_dtype=real), client.dequantize(theirs, output_dtype=real))


def test_other_arrays_are_copied_in_whatever_their_layout(local, client, name):
    x = local.empty(X.shape)
    x[:] = X
    tensors = {"part": x[3:], "turned": x.T, "swapped": X.astype(">f8"), "none": X[:0], "one": X[0, 0]}
    tensors["é"] = X.astype(ml_dtypes.bfloat16)
    document = {"entries": [{"name": "swapped", "skip": True}, {"name_regex": ".", "scheme": {}}]}
    for each in (local, client):
        each.put_model(name, document)
        each.observe(name, tensors)
    assert local.get_calibration(name) == client.get_calibration(name)
    ours, theirs = (each.quantize(tensors, model=name) for each in (local, client))
    for key in tensors:
        same(ours[key].data, theirs[key].data)
    assert max(local.sent) < 2000
    assert local.quantize(tensors | {"ids": np.arange(3)}, model=name)["ids"].data.tolist() == [0, 1, 2]
    with pytest.raises(quantd.NotFound, match="model"):
        local.quantize(x, model="absent")


def test_large_arrays_are_copied_whole_by_several_threads(local, client):
    x = np.tile(X, (3, 1))
    short_axes = np.resize(x, (2,) * 6 + (3, 16411))
    repeated = np.broadcast_to(X, (3, *X.shape))
    for array in (x, x.T, x[::-1], x.astype(">f4"), repeated, x[None, ::-1], short_axes):
        same(local.fake_quantize(array, scheme={}).data, client.fake_quantize(array, scheme={}).data)
    assert max(local.sent) < 2000


def test_a_large_array_is_copied_while_python_exits():
    program = """
import numpy, os
from quantd._copy import copy_on_threads

class Last:
    def __del__(self, copy=copy_on_threads, write=os.write, x=numpy.ones((2, 1 << 22))):
        x[0] = 0
        copy(x[0], x[1])
        write(1, b"%d" % (x[0].tobytes() == x[1].tobytes()))

last = Last()
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, timeout=60)
    assert output == b"1"


def test_a_copy_is_whole_without_threads_and_raises_what_a_thread_meets(local, monkeypatch):
    ones = np.ones(4 * MIB, np.float32)
    local.quantize(ones * 0, **ONE)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
    with mock.patch("threading.Thread.start", side_effect=RuntimeError) as start:
        assert local.quantize(ones, **ONE).data.all()
    assert start.called
    with mock.patch("numpy.copyto", side_effect=[None, None, None, MemoryError]), pytest.raises(MemoryError):
        local.quantize(ones, **ONE)


def test_an_array_that_lies_there_is_not_copied(host, name):
    client = quantd.Client(host.unix, shared_memory=0)
    x = client.empty((4, MIB), "float16")
    x[:] = 7
    before = metric(host, "received_bytes_total")
    assert client.observe(name, {"x": x[1:3]}).tensors[0].count == 2 * MIB
    codes = client.quantize(x, **ONE).data
    assert np.all(codes == 7) and not is_shared(codes)
    assert metric(host, "received_bytes_total") - before < 2000


def test_empty_works_for_any_daemon_and_names_mistakes(client, local, tmp_path):
    assert client.empty((2, 3), np.int8).shape == (2, 3) and local.empty(0).size == 0
    for arguments, kind in [((-1,), ValueError), ((1, "complex64"), TypeError), ((1, ">f4"), TypeError)]:
        with pytest.raises(kind):
            local.empty(*arguments)
    with pytest.raises(quantd.Unavailable, match="cannot share memory"):
        quantd.Client(f"unix:{tmp_path}/absent").empty(1)


def test_room_is_reused_only_once_no_view_is_left_and_stays_within_the_limit(tmp_path):
    with start(tmp_path) as daemon:
        client = quantd.Client(daemon.unix, shared_memory=48 * MIB)
        assert len({echo(client, 1).ctypes.data for _ in range(3)}) == 1
        views = [echo(client, value)[5:].reshape(-1, 1) for value in range(40)]
        assert all(np.all(view == value) for value, view in enumerate(views))
        assert is_shared(views[31]) and not is_shared(views[32])
        assert metric(daemon, "shared_memory_bytes") == 48 * MIB
        del views
        assert is_shared(client.fake_quantize(np.ones(5 * MIB, "f4"), **ONE).data)  # idle regions make way
        kept = echo(pickle.loads(pickle.dumps(client)), 3)
        client.close()
        wait_until(lambda: metric(daemon, "shared_memory_bytes") == 16 * MIB)
        assert np.all(kept == 3)
        del kept
        wait_until(lambda: metric(daemon, "shared_memory_bytes") == 0)


def test_a_large_array_frees_its_address_space_and_descriptors(local):
    def held():
        with open("/proc/self/maps") as maps:
            return maps.read().count("memfd:quantd"), len(os.listdir("/proc/self/fd"))

    gc.collect()
    before, view = held(), local.empty(5 * MIB)[7:]
    assert held() == (before[0] + 1, before[1] + 2)
    del view
    assert held() == before


def test_threads_get_their_own_room(local):
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda value: np.all(echo(local, value) == value), range(40)))


def test_arrays_outlive_a_daemon_and_the_next_gets_new_regions(tmp_path):
    with start(tmp_path) as daemon:
        client = quantd.Client(daemon.unix, retries=0)
        x, old = client.empty(MIB), echo(client, 1)
        x[:] = 2
    with start(tmp_path):
        new = client.quantize(x, **ONE).data
        assert np.all(old == 1) and np.all(new == 2) and is_shared(new)


def test_a_region_that_the_daemon_does_not_know_is_given_up(local):
    x = local.empty(MIB)
    x[:] = 2
    local._pool.find(x.ctypes.data, 1).region.id = "0" * 48
    for _ in range(2):
        assert np.all(local.quantize(x, **ONE).data == 2)
    assert [size > MIB for size in local.sent] == [False, True, False]


def test_a_refused_client_hears_why(tmp_path):
    (tmp_path / "tokens").write_text(f"read {'r' * 24}\n")
    with start(tmp_path, "--tokens-file", tmp_path / "tokens") as daemon:
        for call in (lambda client: client.empty(1), lambda client: echo(client, 1)):
            with pytest.raises(quantd.Unauthenticated):
                call(quantd.Client(daemon.unix))
        assert is_shared(echo(quantd.Client(daemon.unix, token="r" * 24), 1))


def test_room_of_a_call_that_timed_out_is_not_used_again(host, local):
    first = echo(local, 1).ctypes.data
    regions = list(local._pool._all)  # so that no new one gets the same address
    local._transport.timeout = 0.2
    host.process.send_signal(signal.SIGSTOP)
    try:
        for _ in range(2):  # in the call, and then in asking for a region
            with pytest.raises(quantd.DeadlineExceeded):
                echo(local, 2)
    finally:
        host.process.send_signal(signal.SIGCONT)
    local._transport.timeout = 60
    codes = echo(local, 3)
    assert np.all(codes == 3) and is_shared(codes) and codes.ctypes.data != first
    assert len(regions) == 2 and all(region.is_retired for region in regions)


@contextlib.contextmanager
def then_in_a_child(work):
    """Forks at the start of the block, and has the child work after its end."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.close(writer)
            os.read(reader, 1)
            work()
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    try:
        yield
    finally:
        os.close(reader), os.close(writer)
        assert os.waitpid(child, 0)[1] == 0


def test_a_fork_and_its_parent_leave_each_others_arrays_alone(local):
    arrays = {"kept": echo(local, 1), "changed": echo(local, 2), "dropped": echo(local, 3)}
    asked = local.empty(MIB)
    asked[:] = 4

    def child():
        assert [set(each) for each in arrays.values()] == [{1}, {2}, {3}]
        arrays["kept"][:], asked[:] = 9, 8
        codes = local.quantize(asked, **ONE).data
        assert np.all(codes == 8) and is_shared(codes)
        with then_in_a_child(lambda: np.testing.assert_array_equal(arrays["kept"], 9)):
            pass

    with then_in_a_child(child):
        arrays["changed"][:] = 5
        del arrays["dropped"]
        later = [echo(local, 6) for _ in range(3)]
    assert np.all(arrays["kept"] == 1) and np.all(later) and is_shared(later[0])
    assert np.all(local.dequantize(arrays["changed"], **ONE) == 5)
    assert np.all(local.quantize(asked, **ONE).data == 4) and max(local.sent) < 2000


@needs_torch
def test_torch_tensors_lie_there_too(local, client, name):
    import quantd.torch
    import torch

    x = local.empty(X.shape, torch.bfloat16).copy_(torch.from_numpy(X))
    for tensor in (x, x.T, x.float().requires_grad_()):
        ours, theirs = (each.fake_quantize(tensor, scheme={}).data for each in (local, client))
        assert torch.equal(ours, theirs) and ours.dtype == tensor.dtype and not ours.requires_grad
    model = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.ReLU(inplace=True))
    for each in (local, client):
        with quantd.torch.observe(model, each, name), torch.inference_mode():
            for scale in range(5):
                model(x * scale)
    assert local.get_calibration(name) == client.get_calibration(name) and max(local.sent) < 2000
