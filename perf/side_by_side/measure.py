"""Runs servers on one core and their load on another, and measures their resource usage."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from plan import Contender, Metric, Workload

# CPU sampling starts this long after the planned end of the warm-up, to allow for process start-up.
LAUNCH_SECONDS = 0.05
TIMEOUT_SECONDS = 120
# With at least this many connections, opening them takes longer than LAUNCH_SECONDS.
MANY_CONNECTIONS = 1000


class BenchmarkError(Exception):
    """A server or a load generator failed."""


@dataclass(frozen=True)
class Server:
    address: str
    pid: int


@dataclass(frozen=True)
class Run:
    metrics: dict[Metric, float]
    # At a fixed rate: the latency, encoded as in loadgen's result file.
    histogram: str | None


def select_cores() -> tuple[int, int]:
    """Returns the core for servers and the core for load generators."""
    allowed = os.sched_getaffinity(0)
    if len(allowed) < 2:
        raise BenchmarkError("two cores are required: one for the server and one for its load")
    return min(allowed), max(allowed)


@contextmanager
def start_server(command: tuple[str, ...], core_list: str = "") -> Iterator[Server]:
    """Runs a server on the cores in `core_list`, or by default on the server core."""
    with start_pinned(core_list or select_cores()[0], list(command), stderr=None) as process:
        assert process.stdout
        line = process.stdout.readline()
        if not line.startswith("listening on "):
            raise BenchmarkError(f"{' '.join(command)} did not start")
        yield Server(line.split()[-1], process.pid)


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def measure_run(contender: Contender, server: Server, workload: Workload, seconds: float) -> Run:
    """Runs one load. CPU per call is the CPU utilization under steady load divided by the rate."""
    with tempfile.TemporaryDirectory() as directory:
        out = Path(directory) / "result.json"
        command = [*contender.load, server.address, *workload.build_options(), "--out", str(out)]
        warmup = workload.warmup_seconds + contender.load_jit_seconds
        command += ["--warmup", format_duration(warmup), "--duration", format_duration(seconds)]
        if not workload.rate:
            command += contender.closed_loop_options
        with start_pinned(select_cores()[1], command, stderr=subprocess.STDOUT) as load:
            if workload.connections >= MANY_CONNECTIONS or contender.connects_serially:
                wait_for_descriptors(load, workload.connections)
            time.sleep(warmup + LAUNCH_SECONDS)
            sample_time = time.time()
            server_cores, load_cores = measure_cpu_utilization(
                [server.pid, load.pid], seconds - LAUNCH_SECONDS
            )
            memory = read_resident_mib(server.pid)
            try:
                output, _ = load.communicate(timeout=TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired as error:
                raise BenchmarkError(f"{' '.join(command)} did not finish") from error
        if load.returncode:
            raise BenchmarkError(f"{' '.join(command)} failed:\n{output}")
        result = json.loads(out.read_text())
    if not result["qps"]:
        raise BenchmarkError(f"{' '.join(command)} completed no call")
    if result["started"] - warmup > sample_time + seconds / 10:
        raise BenchmarkError(f"{' '.join(command)} started after the start of CPU sampling")
    metrics = {
        Metric.QPS: result["qps"],
        Metric.SERVER_CPU: server_cores / result["qps"] * 1e6,
        Metric.CLIENT_CPU: load_cores / result["qps"] * 1e6,
        Metric.P50: result["latency_us"]["p50"],
        Metric.P90: result["latency_us"]["p90"],
        Metric.P99: result["latency_us"]["p99"],
        Metric.MEMORY: memory,
    }
    return Run(metrics, result["histograms"]["latency"] if workload.rate else None)


def wait_for_descriptors(process: subprocess.Popen[str], count: int) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        if count_descriptors(process.pid) >= count:
            return
        time.sleep(0.02)
    process.kill()
    raise BenchmarkError(f"the load did not open {count} connections:\n{process.communicate()[0]}")


def capture_stdout(command: list[str], env: Mapping[str, str] | None = None) -> bytes:
    completed = subprocess.run(command, env=env, capture_output=True, timeout=5 * TIMEOUT_SECONDS)
    if completed.returncode:
        raise BenchmarkError(
            f"{' '.join(command)} failed:\n{completed.stderr.decode(errors='replace')}"
        )
    return completed.stdout


@contextmanager
def start_pinned(
    core: int | str, command: list[str], stderr: int | None
) -> Iterator[subprocess.Popen[str]]:
    """Runs `command` pinned to `core`, which may be a list, and kills it on exit."""
    with subprocess.Popen(
        ["taskset", "-c", str(core), *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def measure_cpu_utilization(pids: list[int], seconds: float) -> list[float]:
    start_time = time.monotonic()
    before = [read_cpu_seconds(pid) for pid in pids]
    time.sleep(seconds)
    elapsed = time.monotonic() - start_time
    after = [read_cpu_seconds(pid) for pid in pids]
    return [(end - start) / elapsed for start, end in zip(before, after, strict=True)]


def read_cpu_seconds(pid: int) -> float:
    """User and system time of all threads, from the clock that clock_getcpuclockid(3) names."""
    return time.clock_gettime(~pid << 3 | 2)


def read_resident_mib(pid: int, field: str = "VmRSS") -> float:
    """Returns the current resident memory, or with `field` VmHWM its peak."""
    status = Path(f"/proc/{pid}/status").read_text()
    match = re.search(rf"^{field}:\s*(\d+) kB", status, re.MULTILINE)
    if not match:
        raise BenchmarkError("the server has exited")
    return int(match[1]) / 1024


def count_descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


def log(message: str) -> None:
    print(message, file=sys.stderr)


def format_duration(seconds: float) -> str:
    return f"{round(seconds * 1000)}ms"
