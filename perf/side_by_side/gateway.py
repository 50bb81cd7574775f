"""The part `gateway`: what `ringcall gateway` gains and costs, in four measurements."""

import random
import shutil
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import measure
from fairness import measure_during_flood
from measure import BenchmarkError, Server, log, select_cores
from part import Files, PartContext
from plan import HADOOP, INLINE, Contender, Metric, Workload
from tables import render_page, render_rounds_table

Metrics = dict[str, float]

RUN_HDFS = Path(__file__).parents[2] / "tests/support/run-hdfs"
DIRECT = "direct"
GATEWAY = "gateway"
HAPROXY = "HAProxy"

METHOD = """\
The gateway has its default settings and one core. Each value is the median of {rounds} shuffled
rounds, with the lowest and highest in brackets. Ratios are taken within a round."""
FLOOD_METHOD = """\
## A light user beside a flood

Hadoop 3.5.0's server has a FIFO queue and 10 handlers. One user keeps 1,024 `sleep` calls of 10 ms
in flight over 64 connections. Another sends 200 echoes per second. The gateway shares the load's
core."""
NAMENODE_METHOD = """\
## Hadoop's NameNode

Hadoop 2.7.3's NameNode has one core, 10 handlers and an audit log. The gateway shares the other
core with the load, which is `loadgen {load}` with the preset
`namenode` for reads, and `mkdirs`, `create`, `complete`, `rename` and `delete` of `namenode-write`
for writes."""
PROXY_METHOD = """\
## Beside HAProxy in TCP mode

Each proxy has one thread on one core. loadgen and the upstream, which is `ringcall serve` with
`echoInline`, share the other core and may limit the rate. So the proxy's CPU time per call is the
most comparable metric."""

NAMENODE_LOAD = "--qps max --connections 64 --depth 4 --users 8"
WRITE_METHODS = "mkdirs,create,complete,rename,delete"
NAMENODE_PRESETS = {
    "reads/s": "--preset namenode --path /",
    "writes/s": f"--preset namenode-write --path /bench --method {WRITE_METHODS}",
}
NAMENODE_JIT_SECONDS = 30
NAMENODE_RUN_SECONDS = 2

HAPROXY_CONFIGURATION = """\
global
    nbthread 1
    maxconn 1000
listen proxy
    mode tcp
    bind 127.0.0.1:{port}
    timeout connect 5s
    timeout client 5m
    timeout server 5m
    server upstream {upstream}
"""


@dataclass(frozen=True)
class MultiUserWorkload(Workload):
    users: int = 4

    def build_options(self) -> list[str]:
        return [*super().build_options(), "--users", str(self.users)]

    def describe(self) -> str:
        return f"{super().describe()}, {self.users:,} user{'s' * (self.users > 1)}"


PROXY_WORKLOADS = [
    MultiUserWorkload("fanin", connections=256),
    MultiUserWorkload("many-users", connections=256, users=256),
    MultiUserWorkload("pipelined", connections=16, depth=64),
    MultiUserWorkload("pipelined-users", connections=1_000, depth=16, users=1_000),
    MultiUserWorkload("large", connections=8, depth=4, sizes=(65_536,)),
    MultiUserWorkload("pingpong", connections=1, users=1),
]
CROWD = MultiUserWorkload("crowd", connections=10_000, users=1_000, warmup_seconds=1.5)


def run_part(context: PartContext) -> Files:
    sections = [
        METHOD.format(rounds=context.rounds),
        *measure_fairness(context),
        *measure_namenode(context),
        *measure_beside_haproxy(context),
        *measure_memory(context),
    ]
    yield "gateway.md", render_page("The gateway", *sections)


def measure_fairness(context: PartContext) -> list[str]:
    log("a light user beside a flood")
    with (
        measure.start_server(context.get_contender(HADOOP).serve) as hadoop,
        start_gateway(context, hadoop, select_cores()[1]) as gateway,
    ):
        context.binaries.run_load(hadoop, "--qps max --duration 2s")
        table = compare_servers(
            context,
            {DIRECT: hadoop, GATEWAY: gateway},
            lambda server: measure_during_flood(context.binaries, server, "10ms"),
        )
    return [FLOOD_METHOD, table]


def measure_namenode(context: PartContext) -> list[str]:
    def measure_rates(server: Server, seconds: float = NAMENODE_RUN_SECONDS) -> Metrics:
        timing = f"--busy-poll never --warmup 500ms --duration {measure.format_duration(seconds)}"
        return {
            metric: context.binaries.run_load(server, f"{preset} {NAMENODE_LOAD} {timing}")["qps"]
            for metric, preset in NAMENODE_PRESETS.items()
        }

    log(f"Hadoop's NameNode, after {NAMENODE_JIT_SECONDS} s of warm-up")
    with (
        tempfile.TemporaryDirectory() as directory,
        measure.start_server((str(RUN_HDFS), directory, "--optimize")) as namenode,
        start_gateway(context, namenode, select_cores()[1]) as gateway,
    ):
        servers = {DIRECT: namenode, GATEWAY: gateway}
        for server in servers.values():
            measure_rates(server, NAMENODE_JIT_SECONDS / len(servers) / len(NAMENODE_PRESETS))
        table = compare_servers(context, servers, measure_rates)
    return [NAMENODE_METHOD.format(load=NAMENODE_LOAD), table]


def measure_beside_haproxy(context: PartContext) -> list[str]:
    contender = context.get_contender(INLINE)
    sections = [PROXY_METHOD]
    with (
        start_echo_upstream(context) as upstream,
        start_haproxy(upstream) as haproxy,
        start_gateway(context, upstream, select_cores()[0]) as gateway,
    ):
        for workload in PROXY_WORKLOADS:
            log(f"beside HAProxy: {workload.name}")
            measure_proxy = create_proxy_measurement(contender, workload, context.seconds)
            table = compare_servers(context, {HAPROXY: haproxy, GATEWAY: gateway}, measure_proxy)
            sections += [f"#{workload.format_heading()}", table]
    return sections


def create_proxy_measurement(
    contender: Contender, workload: Workload, seconds: float
) -> Callable[[Server], Metrics]:
    def measure_proxy(proxy: Server) -> Metrics:
        metrics = measure.measure_run(contender, proxy, workload, seconds).metrics
        return {
            "proxy's CPU per call, µs": metrics[Metric.SERVER_CPU],
            **{each.value: metrics[each] for each in [Metric.QPS, Metric.P50, Metric.P99]},
        }

    return measure_proxy


def measure_memory(context: PartContext) -> list[str]:
    log(f"memory with {CROWD.describe()}")
    runs = []
    with start_echo_upstream(context) as upstream:
        for _ in range(context.rounds):
            with start_gateway(context, upstream, select_cores()[0]) as gateway:
                idle_mib = measure.read_resident_mib(gateway.pid)
                run = measure.measure_run(context.get_contender(INLINE), gateway, CROWD, 1)
                peak_mib = measure.read_resident_mib(gateway.pid, "VmHWM")
            runs.append(
                {
                    "at start, MiB": idle_mib,
                    "peak, MiB": peak_mib,
                    "for each connection, KiB": (peak_mib - idle_mib) * 1024 / CROWD.connections,
                    Metric.QPS.value: run.metrics[Metric.QPS],
                }
            )
    return [f"## Memory: {CROWD.describe()}", render_rounds_table("process", {GATEWAY: runs}, [])]


def compare_servers(
    context: PartContext, servers: dict[str, Server], measure_server: Callable[[Server], Metrics]
) -> str:
    """Returns a table of both `servers`, and of the second one's ratio to the first."""
    runs: dict[str, list[Metrics]] = {name: [] for name in servers}
    for _ in range(context.rounds):
        for name in random.sample(list(servers), len(servers)):
            runs[name].append(measure_server(servers[name]))
    baseline, candidate = servers
    return render_rounds_table("route", runs, [(candidate, baseline)])


def start_gateway(
    context: PartContext, upstream: Server, core: int
) -> AbstractContextManager[Server]:
    command = (context.binaries.get_path("ringcall"), "gateway", "--listen", "127.0.0.1:0")
    return measure.start_server((*command, "--upstream", upstream.address), str(core))


def start_echo_upstream(context: PartContext) -> AbstractContextManager[Server]:
    return context.binaries.serve(core_list=str(select_cores()[1]))


@contextmanager
def start_haproxy(upstream: Server) -> Iterator[Server]:
    port = measure.find_free_port()
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(HAPROXY_CONFIGURATION.format(port=port, upstream=upstream.address))
        file.flush()
        command = [shutil.which("haproxy") or "/usr/sbin/haproxy", "-db", "-f", file.name]
        with measure.start_pinned(select_cores()[0], command, stderr=None) as process:
            while not is_listening(port):
                if process.poll() is not None:
                    raise BenchmarkError("HAProxy did not start")
                time.sleep(0.02)
            yield Server(f"127.0.0.1:{port}", process.pid)


def is_listening(port: int) -> bool:
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0
