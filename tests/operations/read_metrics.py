"""Reads a file with Prometheus's parser, and prints each sample's name and label values as JSON."""

import json
import sys
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families


def main() -> None:
    samples: dict[str, float] = {}
    for family in text_string_to_metric_families(Path(sys.argv[1]).read_text(encoding="utf-8")):
        assert family.type != "unknown", f"{family.name} has no type"
        for sample in family.samples:
            name = " ".join([sample.name, *sample.labels.values()])
            assert name not in samples, f"{name} occurs twice"
            samples[name] = sample.value
    print(json.dumps(samples))


if __name__ == "__main__":
    main()
