"""Three replicas behind HAProxy, killed in turn with PostgreSQL. QUANTD_TEST_FULL=1 runs longer."""

import contextlib
import itertools
import re
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import quantd
import yaml
from command_line import quantd as run
from harness import FULL, ROOT, Daemon, free_port
from model_calls import affine
from postgres import program, wait_until

MODELS = ("a", "b")
OBSERVERS = 3


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def balancer(folder, replicas):
    """With the settings that deploy/compose.yaml gives it, but for the addresses."""
    port = free_port()
    servers = "\n    ".join(f"server replica{each.port} 127.0.0.1:{each.port}" for each in replicas)
    settings = (ROOT / "deploy/haproxy.cfg").read_text().replace("bind :7420", f"bind 127.0.0.1:{port}")
    settings = re.sub(r"server-template.*", servers, re.sub(r"(?m)^resolvers.*\n.*", "", settings))
    (folder / "haproxy.cfg").write_text(settings)
    with subprocess.Popen([program("haproxy"), "-db", "-f", folder / "haproxy.cfg"]) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def batch(sender, number):
    random = np.random.default_rng([sender, number])
    return {name: random.normal(size=64).astype(np.float32) for name in ("x", "y")}


def persist(call, *arguments, **options):
    """Repeats sooner than the client would, so that calls are in flight at every fault."""
    deadline = time.monotonic() + 60
    while True:
        try:
            return call(*arguments, **options)
        except quantd.Unavailable:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.01)


class Load:
    """Version N of a model has the scale N, and the label follows the latest version."""

    def __init__(self, client):
        self.client, self.is_over = client, threading.Event()
        self.written, self.labelled = dict.fromkeys(MODELS, 0), dict.fromkeys(MODELS, 0)
        self.batches, self.reads, self.duplicates = [0] * OBSERVERS, [0], []

    def turns(self):
        return itertools.takewhile(lambda _: not self.is_over.is_set(), itertools.count(1))

    def write(self, model):
        for version in self.turns():
            document = {"entries": [affine("x", version)]}
            try:
                reply = persist(self.client.put_model, model, document, if_version=version - 1)
                assert reply.version == version
            except quantd.Aborted as refusal:  # an attempt whose reply was lost went through
                assert str(refusal).endswith(f'"{model}" is {version}')
            self.written[model] = version
            persist(self.client.set_label, model, "prod", version=version)
            self.labelled[model] = version

    def read(self):
        for _ in self.turns():
            for model, (suffix, answered) in itertools.product(
                MODELS, [("", self.written), ("@prod", self.labelled)]
            ):
                if least := answered[model]:
                    reply = persist(self.client.resolve, model + suffix, ["x"])
                    assert reply.tensors[0].params.scales[0] == int(reply.model.split("@")[1]) >= least
                    self.reads[0] += 1

    def observe(self, sender):
        """Every fourth batch is sent twice."""
        for number in self.turns():
            arguments = self.client.observe, "c", batch(sender, number)
            if persist(*arguments, batch_id=f"{sender}-{number}").duplicate:
                self.duplicates.append(number)
            assert number % 4 or persist(*arguments, batch_id=f"{sender}-{number}").duplicate
            self.batches[sender] = number

    def progress(self):
        return np.array([*self.labelled.values(), *self.batches, *self.reads])


def test_nothing_is_lost_stale_or_counted_twice(postgres, url, tmp_path):
    def start(port=None):
        return Daemon(tmp_path, "--database", url, "--log-level", "error", port=port)

    def let_everybody_advance():
        goal = load.progress() + 8
        wait_until(lambda: (load.progress() > goal).all() or any(job.done() for job in jobs), 60)

    with contextlib.ExitStack() as stack:
        replicas = [start() for _ in range(3)]
        for index in range(3):
            stack.callback(lambda index=index: replicas[index].stop())
        client = stack.enter_context(
            quantd.Client(stack.enter_context(balancer(tmp_path, replicas)), retries=0)
        )
        load, pool = Load(client), stack.enter_context(ThreadPoolExecutor(8))
        stack.callback(load.is_over.set)
        jobs = [pool.submit(load.write, model) for model in MODELS] + [pool.submit(load.read)]
        jobs += [pool.submit(load.observe, sender) for sender in range(OBSERVERS)]
        for turn in range(30 if FULL else 1):
            for index in range(3):
                let_everybody_advance()
                replicas[index].kill()
                let_everybody_advance()
                replicas[index] = start(replicas[index].port)
            postgres.stop(crash=turn % 2 == 0)
            postgres.start()
        let_everybody_advance()
        load.is_over.set()
        for job in jobs:
            job.result()

        for model, last in load.written.items():
            assert [each.version for each in client.versions(model)] == list(range(last, 0, -1))
            for version in range(1, last + 1):
                assert client.resolve(f"{model}@{version}", ["x"]).tensors[0].params.scales[0] == version
        assert [each.batches for each in client.calibrations()] == [sum(load.batches)]
        with Daemon(tmp_path / "one", "--log-level", "error") as one, quantd.Client(one.url) as alone:
            for sender, last in enumerate(load.batches):
                batches = [batch(sender, number) for number in range(1, last + 1)]
                alone.observe("c", {name: np.concatenate([each[name] for each in batches]) for name in "xy"})
            summaries = one.call("GET /v1/calibrations/c").ok().body
        assert [each.call("GET /v1/calibrations/c").body for each in replicas] == [summaries] * 3
    print(
        f"{load.written} versions, {load.reads} reads, {load.batches} batches, {len(load.duplicates)} repeats"
    )


def kubernetes_variables():
    deployment = next(yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text()))
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    return {each["name"]: each.get("value") for each in container["env"]}


def compose_variables():
    return yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]["quantd"]["environment"]


@pytest.mark.parametrize("variables", [kubernetes_variables, compose_variables])
def test_the_deployments_set_only_settings_that_exist(variables):
    """The daemon would ignore a variable that is misspelt."""
    flags = re.findall(r"^  --(\S+)", run("serve", "--help").stdout, re.MULTILINE)
    known = {f"QUANTD_{flag.upper().replace('-', '_')}" for flag in flags} | {"PGPASSWORD"}
    assert {"QUANTD_DATABASE"} <= set(variables()) <= known
