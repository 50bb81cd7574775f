"""Runs all contenders in shuffled rounds."""

import random
import time
from contextlib import ExitStack

import measure
from measure import BenchmarkError, Run, Server, log
from part import PartContext
from plan import WORKLOADS, Contender, Workload
from results import Results

# Linux reuses a loopback port that has been in TIME_WAIT for this long.
PORT_REUSE_SECONDS = 1


def run_rounds(contenders: list[Contender], context: PartContext) -> list[Results]:
    with ExitStack() as stack:
        commands = dict.fromkeys(contender.serve for contender in contenders)
        started = {
            command: stack.enter_context(measure.start_server(command)) for command in commands
        }
        servers = {contender: started[contender.serve] for contender in contenders}
        warm_up(servers, context.workloads)
        return [run_workload(servers, workload, context) for workload in context.workloads]


def require_every_run(all_results: list[Results]) -> None:
    failures = sum(
        results.count_failures(each) for results in all_results for each in results.contenders
    )
    if failures:
        raise BenchmarkError(f"failed runs: {failures}; the tables mark them")


def warm_up(servers: dict[Contender, Server], workloads: list[Workload]) -> None:
    """Lets the JIT compiler compile every path that will be measured."""
    for contender, server in servers.items():
        # The heaviest workload triggers compilation; the lighter ones leave CPU time for the
        # compiler.
        warmup_workloads = [
            each for each in [WORKLOADS[0], *workloads] * 2 if contender.runs_in(each)
        ]
        if contender.jit_seconds and warmup_workloads:
            log(f"warming up {contender.name} for {contender.jit_seconds:g} s")
            for workload in warmup_workloads:
                try_measure(
                    contender, server, workload, contender.jit_seconds / len(warmup_workloads)
                )


def run_workload(
    servers: dict[Contender, Server], workload: Workload, context: PartContext
) -> Results:
    results = Results(workload, [each for each in servers if each.runs_in(workload)])
    seconds = context.seconds * workload.duration_factor
    for round_number in range(1, context.rounds + 1):
        log(f"{workload.name}: round {round_number} of {context.rounds}")
        if workload.reconnects:
            time.sleep(PORT_REUSE_SECONDS)
        order = random.sample(results.contenders, len(results.contenders))
        runs = {each: try_measure(each, servers[each], workload, seconds) for each in order}
        results.rounds.append({contender: run for contender, run in runs.items() if run})
    return results


def try_measure(
    contender: Contender, server: Server, workload: Workload, seconds: float
) -> Run | None:
    try:
        return measure.measure_run(contender, server, workload, seconds)
    except BenchmarkError as failure:
        log(f"{contender.name}, {workload.name}: {failure}")
        return None
