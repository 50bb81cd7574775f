"""The part `peers`: each execution mode, compared with Hadoop's server, tarpc and tonic."""

import latency
from chart import render_chart
from part import Files, PartContext
from rounds import require_every_run, run_rounds
from tables import render_report

NOTE = """\
loadgen loads ringcall and Hadoop unless a row names a client; tarpc and tonic are loaded through
their own clients."""


def run_part(context: PartContext) -> Files:
    all_results = run_rounds(context.contenders, context)
    yield "peers.md", render_report("ringcall beside its peers", NOTE, all_results, context.seconds)
    yield "peers.svg", render_chart(all_results)
    if fixed_rate_results := [results for results in all_results if results.workload.rate]:
        yield "latency.md", latency.render_report(fixed_rate_results)
        yield "latency.svg", latency.render_chart(fixed_rate_results)
    require_every_run(all_results)
