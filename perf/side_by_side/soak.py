"""Loads one server with well-behaved and misbehaving clients for several rounds. Checks that every
valid call gets the correct response, and that the server's memory and descriptors do not grow."""

import argparse
import random
import socket
import struct
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import hrpc
from binaries import Binaries, run_script
from measure import BenchmarkError, Server, count_descriptors, read_resident_mib

ROUND_SECONDS = 10
# Short timeouts, so that the server closes stalled connections within a round.
SETTINGS = " ".join(
    f"-D ringcall.server.{stage}.timeout=2s" for stage in ["handshake", "read", "write"]
)
# Long enough for the server to free its pooled buffers.
IDLE_SECONDS = 4
# The memory growth that is tolerated from the first half of the rounds to the second.
TOLERANCE_MIB = 2.0
# This load grows the receive buffers to their limit first, so that their growth is not reported as
# a leak.
FILL_POOLS = "--qps max --connections 900 --depth 4 --size 15KiB --warmup 0s --duration 1s"
LOADS = [
    "--qps 20k --method echo=4,echoAsync=2,echoSpawned=2,echoInline=2 --connections 32",
    "--qps 200 --size 300KiB --connections 4",
    "--qps 500 --method sleep --data 2ms --connections 2",
]

# 640 connections with 4 calls of 1 MiB in flight demand ten times the default budget of 256 MiB.
OVERLOAD_CONNECTIONS = 640
OVERLOAD = (
    f"--qps max --connections {OVERLOAD_CONNECTIONS} --depth 4 --size 1MiB --warmup 0s "
    f"--duration {ROUND_SECONDS}s --timeout 60s"
)
# The formula of docs/limits.md, for one core. No frame is much over 1 MiB.
OVERLOAD_BOUND_MIB = 2 * 256 + 1 + 18 + 24 + OVERLOAD_CONNECTIONS * 16 / 1024

Client = Callable[[Server, random.Random], None]


def call_and_close(server: Server, rng: random.Random) -> None:
    with hrpc.connect_with_preamble(server) as connection:
        hrpc.check_echo(connection, rng.randbytes(rng.choice([1, 100, 20_000, 200_000])))


def call_and_half_close(server: Server, rng: random.Random) -> None:
    with hrpc.connect_with_preamble(server) as connection:
        payload = rng.randbytes(500)
        connection.sendall(hrpc.encode_echo(payload))
        connection.shutdown(socket.SHUT_WR)
        hrpc.expect_echo(connection, payload)


def send_and_reset(server: Server, rng: random.Random) -> None:
    with hrpc.connect_with_preamble(server) as connection:
        calls = hrpc.encode_echo(bytes(rng.choice([10, 50_000]))) * 20
        connection.sendall(calls[: rng.randrange(len(calls))])
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def send_garbage(server: Server, rng: random.Random) -> None:
    with rng.choice([hrpc.connect, hrpc.connect_with_preamble])(server) as connection:
        send_until_closed(connection, b"\xff" + rng.randbytes(200))


def send_partial_frame(server: Server, rng: random.Random) -> None:
    with rng.choice([hrpc.connect, hrpc.connect_with_preamble])(server) as connection:
        send_until_closed(
            connection, hrpc.encode_echo(bytes(5_000_000))[: rng.choice([3, 3_000_000])]
        )


def send_without_reading(server: Server, rng: random.Random) -> None:
    calls = hrpc.encode_echo(bytes(rng.choice([1000, 100_000]))) * 100
    with hrpc.connect_with_preamble(server) as connection, suppress(ConnectionError):
        for _ in range(10_000):
            connection.sendall(calls)
        raise BenchmarkError("the server applied no backpressure to a client that never reads")


def send_until_closed(connection: socket.socket, content: bytes) -> None:
    with suppress(ConnectionError):
        connection.sendall(content)
        while connection.recv(65536):
            pass


CLIENTS: list[Client] = [
    call_and_close,
    call_and_half_close,
    send_and_reset,
    send_garbage,
    send_partial_frame,
    send_without_reading,
]


def repeat_client(client: Client, server: Server, seed: int) -> int:
    rng = random.Random(seed)
    end = time.monotonic() + ROUND_SECONDS
    count = 0
    while time.monotonic() < end:
        client(server, rng)
        count += 1
        time.sleep(0.005)
    return count


def run_round(binaries: Binaries, server: Server, round_number: int) -> tuple[int, int]:
    """Returns the counts of loadgen's successful calls and of the other clients' connections."""
    with ExitStack() as stack, ThreadPoolExecutor(len(CLIENTS)) as pool:
        common = f"--warmup 0s --duration {ROUND_SECONDS}s --busy-poll never"
        loads = [stack.enter_context(binaries.start_load(server, f"{x} {common}")) for x in LOADS]
        connections = sum(
            pool.map(lambda client: repeat_client(client, server, round_number), CLIENTS)
        )
        return sum(result()["ok"] for result in loads), connections


def check_overload(binaries: Binaries, io_mode: str) -> None:
    with binaries.serve(f"--io {io_mode}") as server:
        result = binaries.run_load(server, OVERLOAD)
        peak_mib = read_resident_mib(server.pid, "VmHWM")
    print(
        f"overload: {result['ok']} calls, a peak of {peak_mib:.0f} MiB, "
        f"and a bound of {OVERLOAD_BOUND_MIB:.0f} MiB",
        flush=True,
    )
    if result["errors"] or result["timeouts"] or peak_mib > OVERLOAD_BOUND_MIB:
        raise BenchmarkError("under overload, calls failed or memory exceeded its bound")


def main() -> int:
    parser = argparse.ArgumentParser(prog="perf/soak", description=__doc__)
    parser.add_argument("--rounds", type=int, default=12, help="of about 15 s; default: 12")
    parser.add_argument("--io", default="auto", choices=["auto", "uring", "epoll"])
    parser.add_argument("--built", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.rounds < 4:
        parser.error("--rounds must be at least 4 to detect a trend")

    binaries = Binaries(arguments.built)
    check_overload(binaries, arguments.io)
    memory = []
    with binaries.serve(f"--io {arguments.io} {SETTINGS}") as server:
        binaries.run_load(server, FILL_POOLS)
        time.sleep(1)
        initial_descriptors = count_descriptors(server.pid)
        for round_number in range(1, arguments.rounds + 1):
            calls, connections = run_round(binaries, server, round_number)
            time.sleep(IDLE_SECONDS)
            memory.append(read_resident_mib(server.pid))
            open_descriptors = count_descriptors(server.pid)
            print(
                f"round {round_number}: {calls} calls, {connections} other connections, "
                f"then {memory[-1]:.1f} MiB and {open_descriptors} descriptors",
                flush=True,
            )
            if open_descriptors != initial_descriptors:
                raise BenchmarkError(
                    f"{open_descriptors} descriptors are open; expected {initial_descriptors}"
                )
    half = len(memory) // 2
    if max(memory[half:]) > max(memory[:half]) + TOLERANCE_MIB:
        raise BenchmarkError(f"the server's memory grew by more than {TOLERANCE_MIB} MiB")
    print("all responses were correct; memory and descriptors did not grow")
    return 0


if __name__ == "__main__":
    run_script(main)
