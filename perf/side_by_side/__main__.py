"""Runs every published benchmark, and writes the results to a directory as Markdown and SVG.

All parts together take about 18 minutes after the build, and need an otherwise idle host. A failed
part does not stop the others, but sets the exit status to 1.
"""

import argparse
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import alone
import fairness
import gateway
import library
import namenode
import peers
import pinning
import plan
import secured
import tools
import wide
from binaries import Binaries, run_script
from measure import BenchmarkError, log
from part import Files, PartContext
from plan import Workload

MIN_SECONDS = 0.2


@dataclass(frozen=True)
class Part:
    run_part: Callable[[PartContext], Files]
    workloads: Sequence[Workload] = ()
    rounds: int = 3


PARTS = {
    "peers": Part(peers.run_part, plan.WORKLOADS, rounds=5),
    "fairness": Part(fairness.run_part),
    "pinning": Part(pinning.run_part, pinning.WORKLOADS, rounds=5),
    "library": Part(library.run_part),
    "tools": Part(tools.run_part, rounds=5),
    "listing": Part(namenode.run_listing_part, namenode.LISTING_WORKLOADS, rounds=5),
    "mix": Part(namenode.run_mix_part, namenode.MIX_WORKLOADS, rounds=7),
    # The remaining parts leave many ports in TIME_WAIT, so they run last.
    "alone": Part(alone.run_part),
    "gateway": Part(gateway.run_part),
    "secured": Part(secured.run_part, secured.WORKLOADS),
    "wide": Part(wide.run_part, wide.WORKLOADS),
}


def main() -> int:
    arguments = parse_arguments()
    if not arguments.built:
        return 0
    binaries, artifacts, baselines, class_path = arguments.built
    contenders = plan.build_contenders(Path(binaries), baselines, class_path)
    arguments.out.mkdir(parents=True, exist_ok=True)

    failed = []
    for name, part in PARTS.items():
        workloads = [each for each in part.workloads if {name, each.name} & {*arguments.only}]
        if workloads or name in arguments.only:
            context = PartContext(
                Binaries(Path(binaries)),
                Path(artifacts),
                contenders,
                workloads,
                arguments.rounds or part.rounds,
                arguments.seconds,
            )
            if not write_part(name, part.run_part(context), arguments.out):
                failed.append(name)
    if failed:
        raise BenchmarkError(
            f"these parts failed, so their files are incomplete or stale: {', '.join(failed)}"
        )
    return 0


def write_part(name: str, files: Files, output_directory: Path) -> bool:
    """Runs a part and writes its files. Returns whether it succeeded."""
    log(f"== {name}")
    start_time = time.monotonic()
    try:
        for file, content in files:
            (output_directory / file).write_text(content, encoding="utf-8")
            if file.endswith(".md"):
                print(content, flush=True)
            log(f"wrote {output_directory / file}")
    except Exception as error:
        log(f"error: {error}" if isinstance(error, BenchmarkError) else traceback.format_exc())
        return False
    finally:
        log(f"== {name} took {time.monotonic() - start_time:.0f} s")
    return True


def parse_arguments() -> argparse.Namespace:
    workloads = [each.name for part in PARTS.values() for each in part.workloads]
    parser = argparse.ArgumentParser(prog="perf/peers", description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[*PARTS, *workloads],
        default=list(PARTS),
        metavar="NAME",
        help=f"parts: {', '.join(PARTS)}; or single workloads: {', '.join(workloads)}",
    )
    parser.add_argument("--rounds", type=int, help="default: 3 to 7, depending on the part")
    parser.add_argument(
        "--seconds", type=float, default=0.5, help="duration of a run; default: %(default)s"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: target/figures")
    # The paths that perf/peers built. Without this option, the script only validates the others.
    parser.add_argument("--built", nargs=4, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not arguments.seconds >= MIN_SECONDS:
        parser.error(f"--seconds must be at least {MIN_SECONDS}")
    return arguments


if __name__ == "__main__":
    run_script(main)
