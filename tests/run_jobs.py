"""The scheduler behind tests/run: builds once, then runs several `cargo test` jobs at a time.

Every job selects the whole workspace, because fewer packages would resolve other features and
cause a second build. Cargo does not hold its build lock while a test binary runs.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

CARGO_TEST = ["cargo", "test", "--workspace", "--no-fail-fast"]
# Most tests wait for a socket or a child process, so more of them run than there are cores.
JOB_COUNT = len(os.sched_getaffinity(0)) + 1
THREADS_PER_JOB = 4
# The longest test binaries start first, so that none of them runs alone at the end.
LONGEST_TESTS = ["release", "cluster", "loom", "security", "loadgen", "server"]

# A test binary whose sources match is run again on epoll, except for the tests named below.
BACKEND_PATTERN = re.compile(r"\b(io_backend|ringcall_serve)\b")
BACKEND_INDEPENDENT_TESTS = {
    "cluster": ["failover::", "kerberos::", "simple::"],
    "hadoop": ["configuration::", "hadoop_server_passes_every_check"],
    "protobuf": ["built_in::", "hadoop_protos::", "requests::", "schema_files::"],
    "security": ["differential::"],
}

TARGET_OPTION_PATTERN = re.compile(r"--(lib|doc|bins?|examples?|tests|bench(es)?|all-targets)\b")
RESULT_PATTERN = re.compile(r"^test result: \w+\. (\d+) passed; (\d+) failed", re.MULTILINE)


@dataclass
class Job:
    cargo_arguments: list[str]
    backend: str = "auto"
    skipped_tests: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{' '.join(self.cargo_arguments)} ({self.backend})"


@dataclass
class JobResult:
    job: Job
    output: str
    has_succeeded: bool
    elapsed_seconds: float
    cpu_seconds: float


def list_integration_tests() -> dict[str, bool]:
    """Returns the name of each integration test binary, and whether it depends on the backend."""
    command = ["cargo", "metadata", "--format-version=1", "--no-deps"]
    tests: dict[str, bool] = {}
    for package in json.loads(subprocess.check_output(command))["packages"]:
        for target in package["targets"]:
            if target["kind"] == ["test"]:
                root = Path(target["src_path"])
                files = root.parent.rglob("*.rs") if root.name == "main.rs" else [root]
                uses_backend = any(BACKEND_PATTERN.search(file.read_text()) for file in files)
                tests[target["name"]] = tests.get(target["name"], False) or uses_backend
    return tests


def plan_jobs(selected_tests: list[str], options: list[str]) -> list[Job]:
    """Returns the jobs for the `--test` values `selected_tests` and the other cargo `options`."""
    if any(TARGET_OPTION_PATTERN.match(option) for option in options):
        arguments = [*options, *(f"--test={name}" for name in selected_tests)]
        return [Job(arguments), Job(arguments, "epoll")]

    tests = list_integration_tests()
    names = selected_tests or [name for name in LONGEST_TESTS if name in tests] + list(tests)
    jobs = []
    for name in dict.fromkeys(names):
        arguments = [*options, "--test", name]
        jobs.append(Job(arguments))
        # An unknown name is a glob or a mistake, which is for cargo to resolve.
        if tests.get(name, True):
            jobs.append(Job(arguments, "epoll", tuple(BACKEND_INDEPENDENT_TESTS.get(name, []))))
    if not selected_tests:
        jobs.insert(JOB_COUNT, Job([*options, "--lib", "--bins"]))
        jobs.insert(JOB_COUNT, Job([*options, "--doc"]))
    return jobs


def run_job(job: Job, test_arguments: list[str]) -> JobResult:
    skips = [f"--skip={name}" for name in job.skipped_tests]
    command = [*CARGO_TEST, *job.cargo_arguments, "--", "--include-ignored", *skips]
    environment = {"RUST_TEST_THREADS": str(THREADS_PER_JOB), **os.environ}
    start_time = time.monotonic()
    with subprocess.Popen(
        command + test_arguments,
        env=environment | {"RINGCALL_TEST_IO": job.backend},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        assert process.stdout
        output = process.stdout.read().decode(errors="replace")
        _, status, usage = os.wait4(process.pid, 0)
    elapsed_seconds = time.monotonic() - start_time
    return JobResult(job, output, status == 0, elapsed_seconds, usage.ru_utime + usage.ru_stime)


def print_summary(results: list[JobResult]) -> None:
    passed_count = 0
    failed_count = 0
    print("== summary\nelapsed      CPU")
    for result in results:
        counts = RESULT_PATTERN.findall(result.output)
        passed_count += sum(int(passed) for passed, _ in counts)
        # A job that crashed or did not compile reports no failed test, and counts as one.
        failed_count += sum(int(failed) for _, failed in counts) or not result.has_succeeded
        status = "ok" if result.has_succeeded else "FAILED"
        print(f"{result.elapsed_seconds:5.0f} s {result.cpu_seconds:6.0f} s  {status} {result.job}")
    print(f"{passed_count} passed, {failed_count} failed")


def main() -> int:
    arguments = sys.argv[1:]
    separator_index = [*arguments, "--"].index("--")
    cargo_arguments = arguments[:separator_index]
    test_arguments = arguments[separator_index + 1 :]
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--test", action="append", default=[])
    selection, options = parser.parse_known_args(cargo_arguments)

    # Cargo rejects `--no-run` with `--doc`, and the flag may occur only once.
    if {"--doc", "--no-run", "--help", "-h"} & set(options):
        return subprocess.call([*CARGO_TEST, *arguments])
    if status := subprocess.call([*CARGO_TEST, "--no-run", *cargo_arguments]):
        return status

    jobs = plan_jobs(selection.test, options)
    executor = ThreadPoolExecutor(JOB_COUNT)
    try:
        futures = [executor.submit(run_job, job, test_arguments) for job in jobs]
        for future in as_completed(futures):
            result = future.result()
            print(f"== {result.job}\n{result.output}", end="", flush=True)
    finally:
        # After Ctrl-C, the queued jobs must not start.
        executor.shutdown(cancel_futures=True)
    results = [future.result() for future in futures]
    print_summary(results)
    return 0 if all(result.has_succeeded for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
