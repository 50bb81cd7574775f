"""Starts ringcall and loadgen, for benchmarks without a baseline."""

import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measure import (
    TIMEOUT_SECONDS,
    BenchmarkError,
    Server,
    select_cores,
    start_pinned,
    start_server,
)

Result = dict[str, Any]


@dataclass(frozen=True)
class Binaries:
    directory: Path

    def get_path(self, name: str) -> str:
        return str(self.directory / name)

    def serve(self, options: str = "", core_list: str = "") -> AbstractContextManager[Server]:
        """Runs a server on the cores in `core_list`, or by default on the first core."""
        command = (self.get_path("ringcall"), "serve", "--listen", "127.0.0.1:0", *options.split())
        return start_server(command, core_list)

    @contextmanager
    def start_load(self, server: Server, options: str) -> Iterator[Callable[[], Result]]:
        """Runs loadgen on the last core. Yields a function that waits for the result."""
        with tempfile.TemporaryDirectory() as directory:
            out = Path(directory) / "result.json"
            command = [self.get_path("loadgen"), server.address, *options.split()]
            with start_pinned(
                select_cores()[1], [*command, "--out", str(out)], subprocess.STDOUT
            ) as load:

                def wait_for_result() -> Result:
                    output, _ = load.communicate(timeout=TIMEOUT_SECONDS)
                    if load.returncode:
                        raise BenchmarkError(f"{' '.join(command)} failed:\n{output}")
                    return dict(json.loads(out.read_text()))

                yield wait_for_result

    def run_load(self, server: Server, options: str) -> Result:
        with self.start_load(server, options) as wait_for_result:
            return wait_for_result()


def run_script(main: Callable[[], int]) -> None:
    # Child processes inherit this environment without the user's Hadoop and Kerberos settings, and
    # the raised descriptor limit.
    for name in [name for name in os.environ if name.startswith(("HADOOP_", "KRB5"))]:
        del os.environ[name]
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    # SIGTERM raises KeyboardInterrupt like SIGINT, so the context managers stop the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except (BenchmarkError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted")
