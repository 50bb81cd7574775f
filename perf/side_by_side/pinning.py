"""The part `pinning`: what `ringcall.server.pin.handlers` gains on a server with two cores."""

from dataclasses import replace

from measure import select_cores
from part import Files, PartContext
from plan import QUEUED, Contender, Metric, Workload
from rounds import require_every_run, run_rounds
from tables import render_detail_table, render_page

WORKLOADS = [
    Workload("pinning-pipelined", connections=16, depth=64),
    Workload("pinning-pingpong", connections=1, headline=Metric.P50),
]
METHOD = """\
`ringcall serve` has two cores, and loadgen runs on the second of them. Each value is the median of
{rounds} shuffled rounds of {seconds:g} s, with the lowest and highest in brackets."""


def run_part(context: PartContext) -> Files:
    all_results = run_rounds(build_contenders(context), context)
    parts = [METHOD.format(rounds=context.rounds, seconds=context.seconds)]
    for results in all_results:
        parts += [results.workload.format_heading(), render_detail_table(results)]
    yield "pinning.md", render_page("Pinned and unpinned Handlers", *parts)
    require_every_run(all_results)


def build_contenders(context: PartContext) -> list[Contender]:
    default = context.get_contender(QUEUED)
    # This replaces the affinity of one core with which every server starts.
    taskset = ("taskset", "-c", ",".join(map(str, select_cores())))
    return [
        replace(
            default,
            name=f"{mode}, pin.handlers={value}",
            serve=(*taskset, *default.serve, f"-Dringcall.server.pin.handlers={value}"),
            load=(context.binaries.get_path("loadgen"), "--method", method),
        )
        for mode, method in [("queued", "echo"), ("async", "echoAsync")]
        for value in ["true", "false"]
    ]
