"""The input and output types of a part of perf/peers."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from binaries import Binaries
from plan import Contender, Workload

# File names and contents. Each is written when it is yielded, so a later failure does not lose it.
Files = Iterator[tuple[str, str]]


@dataclass(frozen=True)
class PartContext:
    binaries: Binaries
    # Cargo's JSON build messages, which contain the paths of the benchmark executables.
    artifacts: Path
    contenders: list[Contender]
    # The requested subset of the part's workloads.
    workloads: list[Workload]
    rounds: int
    seconds: float

    def get_contender(self, name: str) -> Contender:
        return next(each for each in self.contenders if each.name == name)
