"""The part `tools`: time and memory of the command-line tools, at two input sizes."""

import base64
import json
import random
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from binaries import Binaries
from measure import BenchmarkError, Server, capture_stdout
from part import Files, PartContext
from results import Spread
from tables import format_spread, render_page, render_table

BENCH_PROTO = Path(__file__).parents[2] / "proto/bench.proto"
SCALES = [1, 10]
RUNS_PER_GROUP = 3
ONE_RUN = "--qps 20k --warmup 10ms --duration 100ms"
METHOD = """\
From launch to exit, under GNU time, which reads the peak of resident memory. Values are medians
of {rounds} runs, with the lowest and highest in brackets. `ringcall call` compiles a `.proto` file,
and calls `echo` with JSON from a file. loadgen's inputs are results of `loadgen {run}`."""


@dataclass(frozen=True)
class Case:
    tool: str
    size: str
    command: list[str]
    # Text that stdout must contain.
    expected_output: str = ""


def run_part(context: PartContext) -> Files:
    with tempfile.TemporaryDirectory() as name, context.binaries.serve() as server:
        directory = Path(name)
        rows = []
        for case in [
            *build_call_cases(context.binaries, server, directory),
            *build_schema_cases(context.binaries, directory),
            *build_report_cases(context.binaries, server, directory),
        ]:
            runs = [measure_time_and_memory(case, directory) for _ in range(context.rounds)]
            cells = [
                format_spread(Spread.from_values(list(values)))
                for values in zip(*runs, strict=True)
            ]
            rows.append([f"`{case.tool}`", case.size, *cells])
    method = METHOD.format(rounds=context.rounds, run=ONE_RUN)
    yield (
        "tools.md",
        render_page("The tools", method, render_table(["tool", "input", "ms", "peak MiB"], rows)),
    )


def build_call_cases(binaries: Binaries, server: Server, directory: Path) -> list[Case]:
    call = [binaries.get_path("ringcall"), "call", server.address, "ringcall.Bench", "echo"]
    cases = []
    for size in [base_size * scale for base_size in [64, 3_000_000] for scale in SCALES]:
        request = directory / f"request-{size}"
        content = json.dumps(base64.b64encode(random.randbytes(size)).decode())
        request.write_text(content)
        command = [*call, "--proto", str(BENCH_PROTO), "--data", f"@{request}"]
        cases.append(Case("ringcall call", f"{size:,} bytes", command, expected_output=content))
    return cases


def build_schema_cases(binaries: Binaries, directory: Path) -> list[Case]:
    """The request of each case has a field for the message of each imported file."""
    cases = []
    for file_count in [100 * scale for scale in SCALES]:
        indexes = range(1, file_count + 1)
        fields = "".join(
            f"// A field.\nstring field{number} = {number};\n" for number in range(1, 11)
        )
        for index in indexes:
            text = f'syntax = "proto3";\nmessage Part{index} {{\n{fields}}}\n'
            (directory / f"part{index}.proto").write_text(text)
        root = directory / f"root{file_count}.proto"
        root.write_text(
            'syntax = "proto3";\n'
            + "".join(f'import "part{index}.proto";\n' for index in indexes)
            + "message Whole {\n"
            + "".join(f"// A part.\nPart{index} part{index} = {index};\n" for index in indexes)
            + "}\nservice Parts { rpc get(Whole) returns (Whole); }\n"
        )
        command = [binaries.get_path("ringcall"), "describe", "Parts", "get", "--proto", str(root)]
        size = f"{file_count:,} imported files"
        cases.append(Case("ringcall describe", size, command, f"message Part{file_count} "))
    return cases


def build_report_cases(binaries: Binaries, server: Server, directory: Path) -> list[Case]:
    results = [binaries.run_load(server, ONE_RUN) for _ in range(2 * RUNS_PER_GROUP * max(SCALES))]
    loadgen = binaries.get_path("loadgen")
    compares = []
    merges = []
    for count in [2 * RUNS_PER_GROUP * scale for scale in SCALES]:
        groups = [directory / f"before-{count}", directory / f"after-{count}"]
        paths = [groups[index % 2] / f"{index}.json" for index in range(count)]
        for path, result in zip(paths, results, strict=False):
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(result))
        compare = [loadgen, "compare", *map(str, groups), "--html", str(directory / "report.html")]
        compares.append(Case("loadgen compare --html", f"{count // 2} runs per group", compare))
        merge = [loadgen, "merge", *map(str, paths), "--out", str(directory / "merged.json")]
        merges.append(Case("loadgen merge", f"{count} runs", merge))
    return compares + merges


def measure_time_and_memory(case: Case, directory: Path) -> tuple[float, float]:
    """Returns milliseconds and peak MiB. A direct child's peak would include Python's memory."""
    peak_kib = directory / "peak"
    start_time = time.monotonic()
    output = capture_stdout(["/usr/bin/time", "-f", "%M", "-o", str(peak_kib), *case.command])
    elapsed = time.monotonic() - start_time
    if case.expected_output.encode() not in output:
        raise BenchmarkError(f"{' '.join(case.command)} did not print the expected output")
    return elapsed * 1e3, int(peak_kib.read_text()) / 1024
