"""The part `alone`: benchmarks without a baseline, such as start-up, idle cost and overload."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack

import hrpc
from binaries import Binaries
from measure import BenchmarkError, log, measure_cpu_utilization, read_resident_mib, select_cores
from part import Files, PartContext
from results import Spread
from tables import format_spread, render_page, render_table

Metrics = dict[str, float]
IDLE_CONNECTIONS = 10_000
SHORT_RUN = "--warmup 200ms --duration 1s"


def measure_startup_and_idle(binaries: Binaries) -> Metrics:
    start_time = time.monotonic()
    with binaries.serve() as server, hrpc.connect_with_preamble(server) as connection:
        hrpc.check_echo(connection, b"first")
        first_response_ms = (time.monotonic() - start_time) * 1e3
        time.sleep(1.5)
        return {
            "launch to first response, ms": first_response_ms,
            "idle server on one core, MiB": read_resident_mib(server.pid),
            "idle server, µs of CPU per second": measure_cpu_utilization([server.pid], 1)[0] * 1e6,
        }


def measure_idle_connections(binaries: Binaries) -> Metrics:
    with binaries.serve() as server, ExitStack() as stack:
        before = 0.0
        for count in range(IDLE_CONNECTIONS + 100):
            # The first 100 connections fill the shared receive buffers, and are not counted.
            before = read_resident_mib(server.pid) if count == 100 else before
            hrpc.check_echo(stack.enter_context(hrpc.connect_with_preamble(server)), bytes(64))
        bytes_per_connection = (read_resident_mib(server.pid) - before) * 2**20 / IDLE_CONNECTIONS
    return {f"each of {IDLE_CONNECTIONS:,} idle connections, bytes": bytes_per_connection}


def measure_overload(binaries: Binaries) -> Metrics:
    spin = f"--method spin --data 20us {SHORT_RUN}"
    with binaries.serve() as server:
        peak = binaries.run_load(server, f"{spin} --qps max --depth 64")["qps"]
        overload_qps = binaries.run_load(server, f"{spin} --qps {round(2 * peak)}")["qps"]
    return {
        "20 µs `spin`, peak calls/s": peak,
        "20 µs `spin` offered twice its peak, % of peak": 100 * overload_qps / peak,
    }


def measure_second_core(binaries: Binaries) -> Metrics:
    metrics = {}
    for time_us, depth in [(100, 64), (1000, 16), (5000, 2)]:
        load = f"--method spin --data {time_us}us --qps max -c 1 --depth {depth} --busy-poll never"
        rates = []
        for allowed in [select_cores()[:1], select_cores()]:
            core_list = ",".join(map(str, allowed))
            with binaries.serve(f"--cores {core_list}", core_list=core_list) as server:
                rates.append(binaries.run_load(server, f"{load} {SHORT_RUN}")["qps"])
        name = f"{time_us} µs `spin`, {depth} at a time on one connection: two cores over one"
        metrics[name] = rates[1] / rates[0]
    return metrics


def measure_with_busy_handlers(binaries: Binaries) -> Metrics:
    slow = "--method spin --data 5ms --qps max -c 1 --depth 16 --busy-poll never --duration 2s"
    with (
        binaries.serve() as server,
        binaries.start_load(server, f"{slow} --warmup 0s") as wait_for_slow_load,
    ):
        fast = f"--method echoInline --qps 1000 -c 1 --busy-poll always {SHORT_RUN}"
        latency = binaries.run_load(server, fast)["latency_us"]
        wait_for_slow_load()
    name = "inline echo while all Handlers compute for 5 ms"
    return {f"{name}: {rank}, µs": latency[rank] for rank in ["p50", "p99"]}


def measure_writable(binaries: Binaries) -> Metrics:
    add = "--protocol ringcall.Calculator --method add --arg 1 --arg 2"
    costs = []
    with binaries.serve() as server:
        for method in [add, "--method echo"]:
            with binaries.start_load(
                server, f"{method} --qps max --depth 64 {SHORT_RUN}"
            ) as result:
                time.sleep(0.3)
                costs.append(measure_cpu_utilization([server.pid], 0.8)[0] / result()["qps"])
    return {"server CPU of a pipelined Writable `add` over a 64-byte `echo`": costs[0] / costs[1]}


CASES: list[Callable[[Binaries], Metrics]] = [
    measure_startup_and_idle,
    measure_idle_connections,
    measure_overload,
    measure_second_core,
    measure_with_busy_handlers,
    measure_writable,
]


def run_part(context: PartContext) -> Files:
    rounds: dict[str, list[float]] = defaultdict(list)
    failed = []
    for case in CASES * context.rounds:
        try:
            for name, value in case(context.binaries).items():
                rounds[name].append(value)
        except (BenchmarkError, OSError) as error:
            log(f"{case.__name__}: {error}")
            failed.append(case.__name__)
    rows = [[name, format_spread(Spread.from_values(values))] for name, values in rounds.items()]
    rows += [[name, f"**failed runs: {failed.count(name)}**"] for name in dict.fromkeys(failed)]
    headings = ["metric", f"median of {context.rounds} rounds (lowest–highest)"]
    yield "alone.md", render_page("ringcall on its own", render_table(headings, rows))
    if failed:
        raise BenchmarkError(f"failed runs: {len(failed)}; the table marks them")
