"""The part `library`: the criterion benchmarks `dispatch` and `codecs`, as tables."""

import json
import os
import tempfile
from pathlib import Path

from measure import BenchmarkError, capture_stdout
from part import Files, PartContext
from results import Spread, format_number
from tables import format_spread, render_page, render_table

DISPATCH = """\
`cargo bench --bench dispatch` makes whole calls from a proxy to a one-core server in the same
process. Each case differs in one thing from the first. Only the server is pinned, and the client's
two threads limit the small cases. Each value is criterion's median, with its 95% interval. All are
from one run, so read small differences as noise."""
CODECS = """\
`cargo bench --bench codecs` encodes and decodes with no I/O. A size counts bytes, or a list's
entries. The last two columns are the ratio of the times at tenfold and base size."""
# Labels for the cases whose names are not self-explanatory.
LABELS = {
    "queued": "queued, 64 B",
    "raw": "raw fallback",
    "gateway": "through a gateway on the server's core",
    "writable": "Writable engine",
    "mixed": "mixed sizes and methods",
    "new-connection": "a new client and connection for each call",
    "listing-1000": "a listing of 1,000 entries",
    "file-write/alone": "an async write and sync of 4 KiB",
    "file-write/saturated": "the same while async calls saturate its core",
}


def run_part(context: PartContext) -> Files:
    calls = render_dispatch_table(run_criterion(context, "dispatch", 1.6 * context.seconds))
    coding = render_codec_table(run_criterion(context, "codecs", 0.6 * context.seconds))
    sections = ["## Whole calls", DISPATCH, calls, "## Codecs", CODECS, coding]
    yield "library.md", render_page("Through the library", *sections)


def run_criterion(context: PartContext, bench: str, seconds: float) -> dict[str, Spread]:
    """Runs `bench`, and returns the nanoseconds of each case in execution order."""
    messages = map(json.loads, context.artifacts.read_text().splitlines())
    program = next(
        each["executable"]
        for each in messages
        if each.get("executable") and each["target"]["name"] == bench
    )
    timing = f"--measurement-time {seconds:g} --warm-up-time {seconds / 4:g}".split()
    cases = {}
    with tempfile.TemporaryDirectory() as directory:
        capture_stdout(
            [program, "--bench", *timing], env={**os.environ, "CRITERION_HOME": directory}
        )
        for path in sorted(Path(directory).glob("**/new/estimates.json"), key=os.path.getmtime):
            name = json.loads(path.with_name("benchmark.json").read_text())["full_id"]
            median = json.loads(path.read_text())["median"]
            low, high = (median["confidence_interval"][f"{x}_bound"] for x in ["lower", "upper"])
            cases[name] = Spread(low, median["point_estimate"], high)
    if not cases:
        raise BenchmarkError(f"{program} wrote no results")
    return cases


def render_dispatch_table(cases: dict[str, Spread]) -> str:
    def format_micros(nanos: Spread | None) -> str:
        return (
            format_spread(Spread(nanos.low / 1e3, nanos.median / 1e3, nanos.high / 1e3))
            if nanos
            else ""
        )

    rows = []
    for full_name, blocking in cases.items():
        if not full_name.startswith("pipelined/"):
            name = full_name.removeprefix("blocking/")
            pipelined = cases.get(f"pipelined/{name}")
            rows.append([LABELS.get(name, name), format_micros(blocking), format_micros(pipelined)])
    return render_table(["case", "one at a time, µs", "pipelined, µs a call"], rows)


def render_codec_table(cases: dict[str, Spread]) -> str:
    def get_medians(name: str) -> list[float]:
        return [cases[f"{name}/{operation}"].median for operation in ["encode", "decode"]]

    names = [name.removesuffix("/encode") for name in cases if name.endswith("/encode")]
    rows = []
    for name in names:
        if name[:-1] not in names:
            base_times = get_medians(name)
            growth = ["", ""]
            if f"{name}0" in names:
                pairs = zip(get_medians(f"{name}0"), base_times, strict=True)
                growth = [format_number(large / small) for large, small in pairs]
            rows.append([name, *map(format_number, base_times), *growth])
    return render_table(["case", "encode, ns", "decode, ns", "encode × 10", "decode × 10"], rows)
