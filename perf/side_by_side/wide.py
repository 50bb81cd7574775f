"""The part `wide`: ringcall's default server and the baselines under extreme workloads."""

from dataclasses import replace

from chart import render_chart
from part import Files, PartContext
from plan import BASELINES, HADOOP, QUEUED, Contender, Metric, Workload
from rounds import require_every_run, run_rounds
from tables import render_report

KIB = 1 << 10
MIB = 1 << 20
MIXED = Workload("mixed", connections=1, depth=64, sizes=(0, 64, 64, 64, 512, 4 * KIB, 64 * KIB))
# Its runs are short, so that they exhaust neither the ephemeral ports nor the TIME_WAIT table.
REDIAL = Workload("redial", connections=16, reconnects=True)
WORKLOADS = [
    Workload("empty", connections=16, depth=64, sizes=(0,)),
    Workload("deep", connections=1, depth=1000),
    Workload("4KiB", connections=16, depth=16, sizes=(4 * KIB,)),
    Workload("paced-30k", connections=64, rate=30_000, headline=Metric.P50),
    Workload("paced-one", connections=1, rate=30_000, headline=Metric.P50),
    MIXED,
    Workload("1MiB", connections=4, depth=2, sizes=(MIB,), duration_factor=2),
    REDIAL,
    Workload("32MiB", connections=1, sizes=(32 * MIB,), duration_factor=4, warmup_seconds=0.6),
    Workload("crowd", connections=10_000, duration_factor=6, warmup_seconds=2),
]
# The JIT warm-up for a workload with its own client. The other workloads have already warmed up the
# server.
JIT_SECONDS = 4
NOTE = """\
ringcall and Hadoop are loaded by loadgen, and in `mixed` and `redial` by ringcall's client; tarpc
and tonic through their own clients. Workloads with slow calls run up to six times as long."""


def run_part(context: PartContext) -> Files:
    all_results = run_rounds(build_contenders(context), context)
    title = "ringcall beside its peers, from 0 bytes to 32 MiB and 10,000 connections"
    yield "wide.md", render_report(title, NOTE, all_results, context.seconds)
    yield "wide.svg", render_chart(all_results)
    require_every_run(all_results)


def build_contenders(context: PartContext) -> list[Contender]:
    def with_load_command(each: Contender, workload: Workload, *load: str) -> Contender:
        short_warmup = replace(each, jit_seconds=min(each.jit_seconds, JIT_SECONDS))
        return replace(short_warmup, load=load, closed_loop_options=(), only=(workload.name,))

    loadgen_workloads = tuple(each.name for each in WORKLOADS if each not in [MIXED, REDIAL])
    selected = []
    for each in map(context.get_contender, [QUEUED, HADOOP]):
        selected += [
            replace(each, only=loadgen_workloads),
            with_load_command(
                each, MIXED, context.binaries.get_path("examples/proxy-load"), "async"
            ),
            with_load_command(each, REDIAL, context.binaries.get_path("examples/handshake-load")),
        ]
    for each in map(context.get_contender, BASELINES):
        selected += [
            replace(each, only=(*loadgen_workloads, MIXED.name)),
            with_load_command(each, REDIAL, *each.load[:-1], "redial"),
        ]
    return selected
