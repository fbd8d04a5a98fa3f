"""Measures what a daemon can serve of a mixed load, then offers twice that, with bad requests, deadlines and
hang-ups. Every reply must be right or say that there is no room, and memory must stay flat and bounded."""

import argparse
import asyncio
import contextlib
import json
import os
import random
import socket
import statistics
import struct
import tempfile
import time
from collections import Counter
from dataclasses import replace

import soak_calls
from harness import SANITIZED, Daemon
from model_calls import pin
from soak_calls import DOCUMENT, STORIES, Call, message
from wire import NPY, metric, open_socket, read_reply, wait_until

BUDGET_MIB, CACHE_MIB, PROGRAM_MIB = 48, 2, 24
JOBS = 8
MOST_CLIENTS = 200
RESET = struct.pack("ii", 1, 0)  # SO_LINGER with no time


def learn(daemon, call):
    """Gives the call with the reply of the idle daemon, which must be the one foretold."""
    with open_socket(daemon, call.head() + call.body) as connection:
        reply = read_reply(connection)
    assert reply.status == call.status and call.reply in (None, reply.body), (call.call, reply.body[:500])
    return replace(call, reply=reply.body)


class Load:
    def __init__(self, daemon):
        self.daemon = daemon
        self.random = random.Random(1)
        self.counts = Counter()
        self.idle_connections = []
        daemon.call("PUT /v1/models/fixed", DOCUMENT).ok()
        daemon.call("PUT /v1/models/moving", {"entries": [soak_calls.affine("w", 1)]}).ok()
        daemon.call("PUT /v1/models/tangled", soak_calls.TANGLED).ok()
        self.tensor_calls = [learn(daemon, call) for call in soak_calls.tensor_calls()]
        self.slow_calls = [learn(daemon, call) for call in soak_calls.slow_calls()]
        self.other_calls = [learn(daemon, call) for call in soak_calls.model_calls() + soak_calls.bad_calls()]
        self.stories = [[learn(daemon, call) for call in story()] for story in STORIES]
        self.stories_told = self.batches = 0
        self.version = 1  # the latest of "moving" that any reply has named

    async def connect(self):
        return await asyncio.open_connection("127.0.0.1", self.daemon.port, limit=1 << 20)

    async def exchange(self, call, **headers):
        reader, writer = self.idle_connections.pop() if self.idle_connections else await self.connect()
        writer.write(call.head(**headers))
        writer.write(call.body)
        status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().strip().split("\r\n")
        fields = dict(line.split(": ", 1) for line in lines)
        body = await reader.readexactly(int(fields["content-length"]))
        if fields.get("connection") == "close" or len(self.idle_connections) >= JOBS:
            writer.transport.abort()
        else:
            self.idle_connections.append((reader, writer))
        status = int(status.split()[1])
        assert status != 429 or "retry-after" in fields
        self.counts[f"status {status}"] += 1
        return status, body

    async def insist(self, call):
        while (reply := await self.exchange(call))[0] == 429:
            await asyncio.sleep(self.random.uniform(0.02, 0.2))
        return reply

    def check(self, call, status, body):
        assert (status, body) == (call.status, call.reply), (call.call, status, body[:500])
        self.counts["replies compared"] += 1

    def any_call(self):
        return self.random.choice(
            self.random.choices([self.tensor_calls, self.slow_calls, self.other_calls], [5, 2, 3])[0]
        )

    async def ask(self):
        call = self.any_call()
        status, body = await self.exchange(call)
        if status != 429:
            self.check(call, status, body)

    async def ask_in_a_hurry(self):
        call = self.any_call()
        status, body = await self.exchange(call, connect_timeout_ms=self.random.randint(1, 30))
        if status not in (429, 504):
            self.check(call, status, body)

    async def hang_up(self, call=None):
        """Within the request, while it is worked on, or within the reply; politely or with a reset."""
        call = call or self.any_call()
        reader, writer = await self.connect()
        sent = call.head() + call.body
        moment = self.random.choice(["request", "work", "reply"])
        writer.write(sent[: self.random.randrange(len(sent))] if moment == "request" else sent)
        if moment == "reply":
            await reader.readexactly(1)
        else:
            await writer.drain()
            await asyncio.sleep(self.random.choice([0, 0.002, 0.02]))
        if self.random.random() < 0.5:
            with contextlib.suppress(OSError):
                writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET)
        writer.transport.abort()
        self.counts["hang-ups"] += 1

    async def tell_a_story(self):
        """A refused write that had been stored after all would change the replies that follow."""
        self.stories_told += 1
        name = f"story-{self.stories_told:08}"
        for call in self.random.choice(self.stories):
            self.check(call.named(name), *await self.insist(call.named(name)))

    async def race_on_one_model(self):
        """Its scale is always its version, whichever writers win, lose or leave."""
        known = self.version
        force = message(
            "POST /v1/models/moving/force", {"tensors": [pin("w", known + 1)], "if_version": known}
        )
        if self.random.random() < 0.3:
            await self.hang_up(force)
        else:
            status, body = await self.exchange(force)
            assert status in (200, 409, 429), body
            known += status != 429
        status, body = await self.insist(message("POST /v1/models/moving/resolve", {"names": ["w"]}))
        assert status == 200, body
        reply = json.loads(body)
        version = int(reply["model"].split("@")[1])
        assert version >= known and reply["tensors"][0]["params"]["scales"] == [version], (known, body)
        self.version = max(self.version, version)

    async def observe(self):
        """A client that lost its connection sends its batch again, and it must count once."""
        self.batches += 1
        call = soak_calls.shared_batch(self.batches)
        if self.random.random() < 0.5:
            await self.hang_up(call)
        status, body = await self.insist(call)
        assert status == 200, body

    def check_batches(self):
        self.daemon.call(soak_calls.shared_batch(0).call, soak_calls.shared_batch(0).body, NPY).ok()
        (summary,) = self.daemon.call("GET /v1/calibrations/shared").ok().json()["tensors"]
        assert summary["count"] == (self.batches + 1) * soak_calls.BATCH.size

    async def act(self):
        acts = {
            self.ask: 74,
            self.hang_up: 10,
            self.ask_in_a_hurry: 5,
            self.race_on_one_model: 5,
            self.observe: 4,
            self.tell_a_story: 2,
        }
        await asyncio.wait_for(self.random.choices(list(acts), list(acts.values()))[0](), 300)

    async def measure_capacity(self, seconds):
        """Acts a second, from enough clients to keep the workers busy and too few to be refused."""
        began = time.monotonic()

        async def client():
            acts = 0
            while time.monotonic() < began + seconds:
                await self.act()
                acts += 1
            return acts

        return sum(await asyncio.gather(*(client() for _ in range(JOBS - 2)))) / (time.monotonic() - began)

    async def offer(self, rate, seconds):
        """Starts acts on schedule, without waiting for earlier ones. Gives the rate that it kept up."""
        began, started, running = time.monotonic(), 0, set()
        while (elapsed := time.monotonic() - began) < seconds:
            for task in [task for task in running if task.done()]:
                running.remove(task)
                task.result()
            due = min(int(elapsed * rate) - started, MOST_CLIENTS - len(running))
            running |= {asyncio.create_task(self.act()) for _ in range(due)}
            started += due
            await asyncio.sleep(0.01)
        await asyncio.gather(*running)
        return started / seconds

    async def watch(self, seconds):
        """Gives the resident memory as time went by."""
        end, samples = time.monotonic() + seconds, []
        while time.monotonic() < end or len(samples) < 4:
            assert (await self.exchange(Call("GET /healthz")))[0] == 200
            samples.append(self.daemon.memory_mib())
            await asyncio.sleep(0.25)
        return samples

    async def run(self, seconds):
        capacity = await self.measure_capacity(min(seconds / 3, 20))
        self.counts = Counter()
        offered, samples = await asyncio.gather(self.offer(2 * capacity, seconds), self.watch(seconds))
        for _, writer in self.idle_connections:
            writer.close()
            await writer.wait_closed()
        return capacity, offered, samples


def open_files(daemon):
    """Sockets and spools. The store keeps a few more files, one pair for each thread that has read it."""
    names = []
    for entry in os.scandir(f"/proc/{daemon.process.pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            names.append(os.readlink(entry))
    return sum(name.startswith("socket:") or name.endswith("(deleted)") for name in names)


def soak(seconds, workers, **popen):
    """Raises at a wrong reply, a leak or an unclean exit, and otherwise gives the figures."""
    flags = ["--workers", workers, "--max-jobs", JOBS, "--log-level", "warning", "--idle-timeout", 3600]
    flags += ["--memory-budget", f"{BUDGET_MIB}M", "--model-cache", f"{CACHE_MIB}M"]
    with tempfile.TemporaryDirectory() as folder, Daemon(folder, *flags, **popen) as daemon:
        files = open_files(daemon)
        load = Load(daemon)
        capacity, offered, samples = asyncio.run(load.run(seconds))
        wait_until(lambda: open_files(daemon) <= files and metric(daemon, "memory_in_use_bytes") == 0)
        load.check_batches()
        peak = daemon.memory_mib("VmHWM")
    assert SANITIZED or peak <= BUDGET_MIB + CACHE_MIB + PROGRAM_MIB + MOST_CLIENTS / 16
    size = len(samples) // 4
    return dict(sorted(load.counts.items())) | {
        "stories": load.stories_told,
        "batches": load.batches,
        "versions raced for": load.version,
        "capacity, acts/s": round(capacity, 1),
        "offered, acts/s": round(offered, 1),
        "peak MiB": round(peak, 1),
        "median MiB by quarter": [
            round(statistics.median(samples[at * size :][:size]), 1) for at in range(4)
        ],
    }


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--workers", type=int, default=2)
    figures = soak(**vars(parser.parse_args()))
    for name, value in figures.items():
        print(f"{name}: {value}")
    assert figures["offered, acts/s"] >= 1.9 * figures["capacity, acts/s"], "the client could not keep up"
    assert figures.get("status 429"), "the daemon was never overloaded"
    _, second, _, last = figures["median MiB by quarter"]
    assert SANITIZED or last <= second + BUDGET_MIB / 10, "memory grew"


if __name__ == "__main__":
    main()
