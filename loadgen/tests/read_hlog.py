"""Sums an .hlog with the hdrhistogram package, and writes its .hgrm in microseconds."""

import json
import sys
from pathlib import Path

from hdrh.histogram import HdrHistogram  # type: ignore[import-untyped]
from hdrh.log import HistogramLogReader  # type: ignore[import-untyped]


def main(hlog: str, hgrm: str) -> None:
    total = HdrHistogram(1, 1 << 43, 3)
    reader = HistogramLogReader(hlog, total)
    while reader.add_next_interval_histogram():
        pass
    metrics = {
        "count": total.get_total_count(),
        "p50": total.get_value_at_percentile(50),
        "max": total.get_max_value(),
    }
    print(json.dumps(metrics))
    with Path(hgrm).open("wb") as table:
        total.output_percentile_distribution(table, 1000)


if __name__ == "__main__":
    main(*sys.argv[1:])
