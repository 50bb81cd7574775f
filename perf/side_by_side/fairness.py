"""The part `fairness`: benefit and cost of the fair call queue, on ringcall and on Hadoop."""

import random
from contextlib import ExitStack
from dataclasses import replace

import measure
from binaries import Binaries
from measure import Server
from part import Files, PartContext
from plan import HADOOP, QUEUED, WORKLOADS, Contender, Metric
from tables import render_page, render_rounds_table

FAIR = "-Dipc.0.callqueue.impl=org.apache.hadoop.ipc.FairCallQueue"
LIGHT_SECONDS = 3
FLOOD = "--user flooder --method sleep --qps max --connections 64 --depth 16"
LIGHT = "--user light --method echo --qps 200 --connections 1"
LIGHT_P50 = "light user's p50, ms"
LIGHT_P99 = "light user's p99, ms"
FLOOD_RATE = "flooder's calls/s"
CPU = "server CPU per pipelined echo, µs"
METHOD = """\
One user keeps 1,024 `sleep` calls of 5 ms in flight over 64 connections, against 10 handlers.
Another sends 200 echoes per second. CPU time is measured in a separate run, as in `pipelined`.
Each value is the median of {rounds} rounds, with their range. Ratios are taken within a round."""


def run_part(context: PartContext) -> Files:
    ringcall = context.get_contender(QUEUED)
    hadoop = context.get_contender(HADOOP)
    seconds = context.seconds
    ringcall = replace(ringcall, name="ringcall", serve=(*ringcall.serve, "--handlers", "10"))
    pairs = [
        (with_queue(base, "FIFO", ()), with_queue(base, "fair", (FAIR,)))
        for base in [ringcall, hadoop]
    ]
    contenders = [each for pair in pairs for each in pair]
    runs: dict[str, list[dict[str, float]]] = {each.name: [] for each in contenders}
    with ExitStack() as stack:
        servers = {
            each: stack.enter_context(measure.start_server(each.serve)) for each in contenders
        }
        for each in contenders:
            measure.measure_run(
                each, servers[each], WORKLOADS[0], max(each.jit_seconds / 2, seconds)
            )
        for _ in range(context.rounds):
            for each in random.sample(contenders, len(contenders)):
                cost = measure.measure_run(each, servers[each], WORKLOADS[0], seconds).metrics[
                    Metric.SERVER_CPU
                ]
                metrics = measure_during_flood(context.binaries, servers[each], "5ms")
                runs[each.name].append({**metrics, CPU: cost})

    ratios = [pairs[0][::-1], pairs[1][::-1], (pairs[0][1], pairs[1][1])]
    method = METHOD.format(rounds=context.rounds)
    results = render_rounds_table("server", runs, [(a.name, b.name) for a, b in ratios])
    yield "fairness.md", render_page("A light user beside a flood", method, results)


def with_queue(base: Contender, queue: str, options: tuple[str, ...]) -> Contender:
    # All heavy load uses one user name, so the scheduler has already classified that user.
    load = (*base.load, "--user", "flooder")
    return replace(base, name=f"{base.name} {queue}", serve=(*base.serve, *options), load=load)


def measure_during_flood(binaries: Binaries, server: Server, sleep_time: str) -> dict[str, float]:
    timing = "--busy-poll never --warmup 1s --duration"
    flood_options = f"{FLOOD} --data {sleep_time} {timing} {LIGHT_SECONDS + 1}s"
    with binaries.start_load(server, flood_options) as flood:
        latency = binaries.run_load(server, f"{LIGHT} {timing} {LIGHT_SECONDS}s")["latency_us"]
        rate = flood()["qps"]
    return {LIGHT_P50: latency["p50"] / 1e3, LIGHT_P99: latency["p99"] / 1e3, FLOOD_RATE: rate}
