"""The latency distribution at fixed rates, over all rounds."""

import math
from bisect import bisect_left
from collections import Counter
from itertools import accumulate

from chart import render_panels, render_text
from hdrh.histogram import HdrHistogram  # type: ignore[import-untyped]
from plan import BASELINES, HADOOP, INLINE, QUEUED, Contender
from results import Results, format_number
from tables import render_page, render_table

QUANTILES = {"p10": 0.1, "p50": 0.5, "p75": 0.75, "p90": 0.9, "p99": 0.99, "p99.9": 0.999, "max": 1}
METHOD = """\
Microseconds from a call's planned send to its response, over all rounds of [the fixed-rate
workloads](peers.md) together. One host stall in one round can determine a row's last columns.

![Latency by percentile](latency.svg)"""

COLOURS = dict(
    zip(
        [QUEUED, INLINE, HADOOP, *BASELINES],
        ["#d9622b", "#bf9b00", "#24292f", "#0969da", "#8250df"],
        strict=True,
    )
)
# The x axis counts nines: p90 is at 1, and p99 at 2.
TICKS = ["p0", "p90", "p99", "p99.9", "p99.99"]
NINES = len(TICKS) - 1
STEPS_PER_NINE = 20
LEFT = 52
TOP = 44
WIDTH = 350
HEIGHT = 220
LEGEND_TOP = TOP + HEIGHT + 38
LEGEND_ROW = 17


class Distribution:
    """The latencies of one contender's successful runs, which may be empty."""

    def __init__(self, results: Results, contender: Contender) -> None:
        counts: Counter[int] = Counter()
        for run in results.list_runs(contender):
            for bucket in HdrHistogram.decode(run.histogram).get_recorded_iterator():
                counts[bucket.value_iterated_to] += bucket.count_at_value_iterated_to
        self.nanos = sorted(counts)
        self.cumulative_counts = list(accumulate(counts[each] for each in self.nanos))
        self.calls = counts.total()

    def get_quantile_us(self, quantile: float) -> float:
        return self.nanos[bisect_left(self.cumulative_counts, quantile * self.calls)] / 1e3


def render_report(fixed_rate_results: list[Results]) -> str:
    sections = []
    for results in fixed_rate_results:
        rows = []
        for contender in results.contenders:
            distribution = Distribution(results, contender)
            cells = [
                format_number(distribution.get_quantile_us(quantile)) if distribution.calls else ""
                for quantile in QUANTILES.values()
            ]
            rows.append([results.format_label(contender), f"{distribution.calls:,}", *cells])
        sections += [
            results.workload.format_heading(),
            render_table(["server", "calls", *QUANTILES], rows),
        ]
    return render_page("Latency at fixed rates", METHOD, *sections)


def render_chart(fixed_rate_results: list[Results]) -> str:
    height = LEGEND_TOP + LEGEND_ROW * len(COLOURS)
    note = "All rounds together. Both axes are logarithmic."
    return render_panels(
        "Latency by percentile",
        [render_panel(results) for results in fixed_rate_results],
        height,
        note,
    )


def render_panel(results: Results) -> str:
    quantiles = [1 - 10 ** (-step / STEPS_PER_NINE) for step in range(NINES * STEPS_PER_NINE + 1)]
    curves = {
        each.name: [math.log10(distribution.get_quantile_us(quantile)) for quantile in quantiles]
        for each in results.contenders
        if each.name in COLOURS and (distribution := Distribution(results, each)).calls
    }
    lowest = math.floor(min((curve[0] for curve in curves.values()), default=0))
    highest = math.floor(max((curve[-1] for curve in curves.values()), default=0)) + 1

    def scale_x(nines: float) -> float:
        return round(LEFT + WIDTH * nines / NINES, 1)

    def scale_y(power: float) -> float:
        return round(TOP + HEIGHT * (highest - power) / (highest - lowest), 1)

    parts = [
        render_text(0, 12, results.workload.describe(), "title"),
        render_text(0, 29, "latency, µs (lower is better)", "note"),
    ]
    for power in range(lowest, highest + 1):
        parts.append(f'<path class="grid" d="M{LEFT} {scale_y(power)}h{WIDTH}"/>')
        parts.append(render_text(LEFT - 6, scale_y(power) + 4, f"{10**power:,}", "note end"))
    for nines, name in enumerate(TICKS):
        parts.append(f'<path class="grid" d="M{scale_x(nines)} {TOP}v{HEIGHT}"/>')
        parts.append(render_text(scale_x(nines), TOP + HEIGHT + 16, name, "note middle"))
    for row, (name, curve) in enumerate(curves.items()):
        points = " ".join(
            f"{scale_x(step / STEPS_PER_NINE)},{scale_y(power)}" for step, power in enumerate(curve)
        )
        legend = LEGEND_TOP + LEGEND_ROW * row
        path = f"M{points} M{LEFT} {legend - 4}h24"
        parts.append(f'<path class="curve" stroke="{COLOURS[name]}" d="{path}"/>')
        parts.append(render_text(LEFT + 30, legend, name))
    return "\n".join(parts)
