"""The runs of one workload, and their statistics."""

import statistics
from dataclasses import dataclass, field

from measure import Run
from plan import Contender, Metric, Workload


@dataclass(frozen=True)
class Spread:
    low: float
    median: float
    high: float

    @staticmethod
    def from_values(values: list[float]) -> "Spread":
        return Spread(min(values), statistics.median(values), max(values))


@dataclass
class Results:
    """Each round holds the runs that succeeded in it."""

    workload: Workload
    contenders: list[Contender]
    rounds: list[dict[Contender, Run]] = field(default_factory=list)

    def list_runs(self, contender: Contender) -> list[Run]:
        return [runs[contender] for runs in self.rounds if contender in runs]

    def count_failures(self, contender: Contender) -> int:
        return len(self.rounds) - len(self.list_runs(contender))

    def format_label(self, contender: Contender) -> str:
        """Returns the contender's name for a table, with its count of failed runs."""
        failures = self.count_failures(contender)
        return f"{contender.name} (**failed runs: {failures}**)" if failures else contender.name

    def get_spread(self, contender: Contender, metric: Metric) -> Spread | None:
        values = [run.metrics[metric] for run in self.list_runs(contender)]
        return Spread.from_values(values) if values else None

    def compute_ratio(
        self, numerator: Contender, denominator: Contender, metric: Metric
    ) -> Spread | None:
        ratios = [
            runs[numerator].metrics[metric] / runs[denominator].metrics[metric]
            for runs in self.rounds
            if numerator in runs and denominator in runs
        ]
        return Spread.from_values(ratios) if ratios else None

    def compute_lead(self, metric: Metric) -> tuple[Contender, Spread] | None:
        """Returns the best baseline, and the first contender's advantage over it as a ratio.

        Host performance drifts, so runs are compared only within a round.
        """
        ringcall = self.contenders[0]
        leads = []
        for peer in [contender for contender in self.contenders if not contender.is_ringcall]:
            numerator, denominator = (ringcall, peer) if metric is Metric.QPS else (peer, ringcall)
            if ratio := self.compute_ratio(numerator, denominator, metric):
                leads.append((peer, ratio))
        return min(leads, key=lambda lead: lead[1].median, default=None)


def format_number(value: float) -> str:
    """Formats `value` with three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:#.3g}"
