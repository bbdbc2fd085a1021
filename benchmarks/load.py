"""32 clients send good, bad, oversized and abandoned requests while Redis fails in every way.

python -m benchmarks.load [SECONDS]. Every row that comes back is checked.
"""

import random
import signal
import socket
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
import psutil

import howdeep
from benchmarks.harness.photos import new_photos, write_photos
from benchmarks.harness.processes import Server, redis_server, service
from howdeep_proto import limits
from howdeep_proto.contract import wire

CLIENTS = 32
MODEL, LAYERS = "untrained:alexnet", ("conv1", "conv2", "conv3")


@dataclass
class Outcome:
    counts: Counter[str]
    faults: list[str]
    megabytes: list[float]
    """The server's memory at the end of each phase."""
    cached_at_end: bool


class Client:
    def __init__(
        self, seed: int, server: Server, photos: list[bytes], truth: howdeep.Features
    ) -> None:
        self.random, self.server, self.photos, self.truth = (
            random.Random(seed),
            server,
            photos,
            truth,
        )
        self.http = httpx.Client(base_url=server.url, timeout=120)

    def build(self, bad: bool = False) -> tuple[httpx.Request, list[int], list[str]]:
        picks = self.random.choices(range(len(self.photos)), k=self.random.choice([1, 1, 3, 12]))
        layers = self.random.sample(LAYERS, self.random.randint(1, len(LAYERS)))
        # Half are new to the cache.
        tails = [self.random.randbytes(self.random.choice([0, 8])) for _ in picks]
        files = [(str(i), self.photos[i] + tail) for i, tail in zip(picks, tails, strict=True)]
        if bad:
            files.insert(self.random.randrange(len(files)), ("bad.jpg", self.photos[0][:900]))
        request = self.http.build_request(
            "POST",
            "/features",
            data={"model": MODEL, "layers": ",".join(layers)},
            files=[("images", file) for file in files],
            headers={"Accept": wire.PROTOBUF},
        )
        return request, picks, layers

    def good(self) -> bool:
        request, picks, layers = self.build()
        batch = wire.from_protobuf(self.http.send(request).raise_for_status().content)
        return batch.names == [str(i) for i in picks] and all(
            np.array_equal(batch.features[layer], self.truth[layer][picks]) for layer in layers
        )

    def bad(self) -> bool:
        reply = self.http.send(self.build(bad=True)[0])
        return reply.status_code == 422 and "'bad.jpg'" in reply.text

    def _send_raw(self, length: int | None, share_of_body: float) -> socket.socket:
        request = self.build()[0]
        body = request.read()
        head = (
            f"POST /features HTTP/1.1\r\nHost: localhost\r\n"
            f"Content-Length: {length or len(body)}\r\n"
            f"Content-Type: {request.headers['Content-Type']}\r\n\r\n"
        )
        connection = socket.create_connection(("127.0.0.1", self.server.port), timeout=120)
        connection.sendall(head.encode() + body[: int(share_of_body * len(body))])
        return connection

    def oversized(self) -> bool:
        with self._send_raw(limits.MAX_BODY_BYTES + 1, 0) as connection:
            return b" 413 " in connection.recv(1000)

    def abandoned(self) -> bool:
        with self._send_raw(None, self.random.choice([0.5, 1])):
            time.sleep(0.02)
        return True  # Only the server's log can tell.

    def work(self, until: float) -> list[tuple[str, bool]]:
        results = []
        with self.http:
            while time.monotonic() < until:
                action = self.random.choice(
                    [self.good] * 5 + [self.bad, self.oversized, self.abandoned]
                )
                results.append((action.__name__, action()))
        return results


def run(seconds: float) -> Outcome:
    with (
        tempfile.TemporaryDirectory() as scratch,
        redis_server("--maxmemory", "200mb", "--maxmemory-policy", "allkeys-lru") as redis,
    ):
        folder = write_photos(Path(scratch, "photos"), 64)
        photos = [path.read_bytes() for path in sorted(folder.iterdir())]
        truth = howdeep.extract(folder, MODEL, LAYERS)
        phases = [
            lambda: None,
            lambda: None,
            lambda: redis.process.send_signal(signal.SIGSTOP),
            lambda: redis.process.send_signal(signal.SIGCONT),
            redis.kill,
            redis.start,
        ]
        with (
            service("extractor", HOWDEEP_HOME=scratch, HOWDEEP_REDIS_URL=redis.url) as server,
            ThreadPoolExecutor(CLIENTS) as pool,
        ):
            clients = [Client(seed, server, photos, truth) for seed in range(CLIENTS)]
            until, megabytes = time.monotonic() + seconds, []
            working = [pool.submit(client.work, until) for client in clients]
            for begin in phases:
                begin()
                time.sleep(seconds / len(phases))
                megabytes.append(psutil.Process(server.process.pid).memory_info().rss / 2**20)
            results = [result for future in working for result in future.result()]
            fields = {"data": {"model": "pixels"}, "files": {"images": new_photos(1)[0]}}
            replies = [httpx.post(f"{server.url}/features", **fields) for _ in range(2)]
            faults = [kind for kind, right in results if not right]
            faults += [
                line for line in server.log().splitlines() if "' 5" in line or "Traceback" in line
            ]
    counts = Counter(kind for kind, _ in results)
    return Outcome(counts, faults, megabytes, replies[1].json()["images"][0]["cached"])


if __name__ == "__main__":
    outcome = run(float(sys.argv[1]) if len(sys.argv) > 1 else 120)
    print(f"Requests: {dict(outcome.counts)}\nFaults: {outcome.faults}")
    print(f"Server memory by phase, MB: {[round(size) for size in outcome.megabytes]}")
    print(f"Caching has resumed: {outcome.cached_at_end}")
    sys.exit(bool(outcome.faults) or not outcome.cached_at_end)
