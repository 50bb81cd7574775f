"""The workloads and the contenders. To add one, extend a list in this module."""

from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

QUEUED = "ringcall queued, uring"
INLINE = "ringcall inline, uring"
HADOOP = "Hadoop 3.5.0"
BASELINES = ["tarpc", "tonic"]


class Metric(Enum):
    """A metric of one run. The value is its column heading."""

    QPS = "calls/s"
    SERVER_CPU = "server CPU per call, µs"
    CLIENT_CPU = "client CPU per call, µs"
    P50 = "p50 latency, µs"
    P90 = "p90 latency, µs"
    P99 = "p99 latency, µs"
    MEMORY = "server memory, MiB"


@dataclass(frozen=True)
class Workload:
    """A load of echo calls: at a fixed `rate`, or a closed loop of `depth` calls per connection.

    The `sizes` are used round-robin. With `reconnects`, each call opens a new connection.
    `duration_factor` multiplies the duration of a run, for slow calls.
    """

    name: str
    connections: int
    headline: Metric = Metric.SERVER_CPU
    depth: int = 1
    sizes: tuple[int, ...] = (64,)
    rate: int | None = None
    reconnects: bool = False
    duration_factor: int = 1
    warmup_seconds: float = 0.15

    def build_options(self) -> list[str]:
        pace = f"--qps {self.rate}" if self.rate else f"--qps max --depth {self.depth}"
        sizes = ",".join(map(str, self.sizes))
        return f"{pace} --connections {self.connections} --size {sizes}".split()

    def list_metrics(self) -> list[Metric]:
        # At a fixed rate the clients busy-poll, so their CPU time is not meaningful.
        if self.rate:
            return [Metric.P50, Metric.P90, Metric.P99, Metric.SERVER_CPU, Metric.MEMORY]
        return [metric for metric in Metric if metric is not Metric.P90]

    def describe(self) -> str:
        if self.reconnects:
            return f"a new connection for each call, {self.connections} at once"
        connections = f"{self.connections:,} connection{'s' * (self.connections > 1)}"
        pace = f"at {self.rate:,} calls/s" if self.rate else f"× {self.depth:,} in flight"
        sizes = " to ".join(map(format_size, sorted({min(self.sizes), max(self.sizes)})))
        return f"{connections} {pace}, {sizes}"

    def format_heading(self) -> str:
        return f"## {self.name}: {self.describe()}"


def format_size(size: int) -> str:
    if size >= 1 << 20:
        return f"{size >> 20} MiB"
    return f"{size >> 10} KiB" if size >= 1 << 10 else f"{size} B"


WORKLOADS = [
    Workload("pipelined", connections=16, depth=64),
    Workload("fanin", connections=256),
    Workload("pingpong", connections=1, headline=Metric.P50),
    Workload("paced-5k", connections=64, rate=5_000, headline=Metric.P50),
    Workload("paced-15k", connections=64, rate=15_000, headline=Metric.P50),
    Workload("large", connections=8, depth=4, sizes=(65_536,)),
]


@dataclass(frozen=True)
class Contender:
    """A server, and the program that loads it.

    `serve` prints `listening on ADDR`; contenders with the same command share one process. `load`
    takes the address and loadgen's options, and writes the main keys of loadgen's result file.
    It runs in the workloads named in `only`, or else in all.
    """

    name: str
    serve: tuple[str, ...]
    load: tuple[str, ...]
    closed_loop_options: tuple[str, ...] = ()
    is_ringcall: bool = False
    compares_clients: bool = False
    jit_seconds: float = 0
    load_jit_seconds: float = 0
    # Whether the load completes each handshake before it opens the next connection.
    connects_serially: bool = False
    only: tuple[str, ...] = ()

    def runs_in(self, workload: Workload) -> bool:
        return not self.only or workload.name in self.only


def build_contenders(binaries: Path, baselines: str, class_path: str) -> list[Contender]:
    """The first is ringcall with default settings, which is compared with the baselines."""
    loadgen = str(binaries / "loadgen")
    # The baselines' clients block while they wait, so polling would give loadgen an advantage.
    no_polling = ("--busy-poll", "never")
    ringcall = [
        Contender(
            f"ringcall {mode}, {io}",
            serve=(str(binaries / "ringcall"), "serve", "--listen", "127.0.0.1:0", "--io", io),
            load=(loadgen, "--method", method),
            closed_loop_options=no_polling,
            is_ringcall=True,
        )
        for io in ["uring", "epoll"]
        for mode, method in [
            ("queued", "echo"),
            ("async", "echoAsync"),
            ("spawned", "echoSpawned"),
            ("inline", "echoInline"),
        ]
    ]
    jvm = ("java", "-XX:+UseParallelGC", "-Xmx1g", "-Dslf4j.internal.verbosity=ERROR")
    # Its queues are deep enough that no workload fills them.
    tuning = (
        "--readers 1 --handlers 10 "
        "-Dipc.server.handler.queue.size=1000 -Dipc.server.listen.queue.size=4096"
    )
    hadoop = Contender(
        HADOOP,
        serve=(*jvm, "-cp", class_path, "ringcall.HadoopServer", *tuning.split()),
        load=(loadgen, "--method", "echo"),
        closed_loop_options=no_polling,
        jit_seconds=30,
    )
    baseline_contenders = [
        Contender(name, serve=(baselines, name, "serve"), load=(baselines, name, "load"))
        for name in BASELINES
    ]
    proxy_load = str(binaries / "examples" / "proxy-load")
    client = replace(ringcall[0], closed_loop_options=(), compares_clients=True)
    clients = [
        replace(
            client,
            name="ringcall, async proxy",
            load=(proxy_load, "async"),
            only=("pipelined", "pingpong", "large"),
        ),
        replace(
            client,
            name="ringcall, blocking proxy",
            load=(proxy_load, "blocking"),
            only=("pingpong",),
        ),
        replace(
            client,
            name="ringcall, Java's client",
            load=(*jvm, "-cp", class_path, "ringcall.ProxyLoad"),
            load_jit_seconds=10,
            only=("pingpong",),
        ),
    ]
    return [*ringcall, *clients, hadoop, *baseline_contenders]
