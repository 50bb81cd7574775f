"""Pages and tables in Markdown."""

import os
import platform
import re
from pathlib import Path

from plan import Metric
from results import Results, Spread, format_number

METHOD = """\
Each server has one core and its load another, over loopback TCP. Each value is the median of
{rounds} shuffled rounds of {seconds:g} s, with the lowest and highest in brackets.
{note}
A client may limit the rate and latency; server CPU per call depends least on it. Servers
keep running between workloads, so memory includes that of warm-ups and earlier workloads."""


def render_page(title: str, *parts: str) -> str:
    return "\n\n".join([f"# {title}", describe_host(), *parts]) + "\n"


def render_report(title: str, note: str, all_results: list[Results], seconds: float) -> str:
    parts = [
        METHOD.format(rounds=len(all_results[0].rounds), seconds=seconds, note=note),
        f"## {all_results[0].contenders[0].name}, against the best peer",
        "A lead above 1 favours ringcall. Within 10%, or where rounds disagree, it is a tie.",
        render_comparison_table(all_results),
    ]
    for results in all_results:
        parts += [results.workload.format_heading(), render_detail_table(results)]
    return render_page(title, *parts)


def describe_host() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = model[1] if model else platform.machine()
    return f"{processor}, {os.cpu_count()} cores, Linux {platform.release()}. From `perf/peers`."


def render_comparison_table(all_results: list[Results]) -> str:
    rows = []
    for results in all_results:
        for metric in [Metric.QPS, Metric.SERVER_CPU, Metric.P50, Metric.P99]:
            if metric in results.workload.list_metrics() and (
                best_baseline := results.compute_lead(metric)
            ):
                peer, lead = best_baseline
                rows.append(
                    [
                        results.workload.name,
                        metric.value,
                        peer.name,
                        format_spread(lead),
                        classify_lead(lead),
                    ]
                )
    return render_table(["workload", "metric", "best peer", "lead", "ringcall"], rows)


def classify_lead(lead: Spread) -> str:
    if lead.low > 1 and lead.median >= 1.1:
        return "wins"
    if lead.high < 1 and lead.median <= 1 / 1.1:
        return "**loses**"
    return "ties"


def render_detail_table(results: Results) -> str:
    metrics = results.workload.list_metrics()
    rows = []
    for contender in results.contenders:
        name = results.format_label(contender)
        rows.append(
            [name, *(format_spread(results.get_spread(contender, metric)) for metric in metrics)]
        )
    return render_table(["server", *(metric.value for metric in metrics)], rows)


def render_rounds_table(
    heading: str, runs: dict[str, list[dict[str, float]]], ratios: list[tuple[str, str]]
) -> str:
    """Renders a row for each key of `runs`, then for each (numerator, denominator) of `ratios`.

    Each list of `runs` holds one run for each round, and ratios are taken within a round.
    """
    metrics = list(next(iter(runs.values()))[0])
    rows = dict(runs)
    for top, bottom in ratios:
        rows[f"ratio: {top} to {bottom}"] = [
            {metric: numerator[metric] / denominator[metric] for metric in metrics}
            for numerator, denominator in zip(runs[top], runs[bottom], strict=True)
        ]
    cells = [
        [name, *(format_spread(Spread.from_values([run[each] for run in row])) for each in metrics)]
        for name, row in rows.items()
    ]
    return render_table([heading, *metrics], cells)


def format_spread(spread: Spread | None) -> str:
    if not spread:
        return "no result"
    return (
        f"{format_number(spread.median)} ({format_number(spread.low)}–{format_number(spread.high)})"
    )


def render_table(headings: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])
