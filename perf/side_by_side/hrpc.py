"""A minimal Hadoop IPC client for valid and malformed calls to ringcall.Bench."""

import socket

from measure import TIMEOUT_SECONDS, BenchmarkError, Server


def encode_varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + encode_varint(value >> 7)


def encode_delimited(content: bytes) -> bytes:
    return encode_varint(len(content)) + content


def encode_frame(call_id: int, body: bytes) -> bytes:
    zigzag = call_id << 1 ^ call_id >> 31
    header = b"\x08\x02\x10\x00\x18" + encode_varint(zigzag) + b"\x22\x10" + bytes(16)
    content = encode_delimited(header) + body
    return len(content).to_bytes(4, "big") + content


def encode_echo(payload: bytes, method: bytes = b"echo") -> bytes:
    target = b"\x0a" + encode_delimited(method) + b"\x12\x0eringcall.Bench\x18\x01"
    return encode_frame(
        1, encode_delimited(target) + encode_delimited(b"\x0a" + encode_delimited(payload))
    )


def connect(server: Server) -> socket.socket:
    host, port = server.address.rsplit(":", 1)
    return socket.create_connection((host, int(port)), timeout=TIMEOUT_SECONDS)


def connect_with_preamble(server: Server) -> socket.socket:
    connection = connect(server)
    connection.sendall(
        b"hrpc\x09\x00\x00" + encode_frame(-3, encode_delimited(b"\x12\x06\x0a\x04perf"))
    )
    return connection


def expect_echo(connection: socket.socket, payload: bytes) -> None:
    with connection.makefile("rb") as reader:
        response = reader.read(int.from_bytes(reader.read(4), "big"))
    if not response.startswith(b"\x08\x01\x10\x00", 1) or not response.endswith(payload):
        raise BenchmarkError(f"unexpected response to echo: {response[:100]!r}")


def check_echo(connection: socket.socket, payload: bytes, method: bytes = b"echo") -> None:
    connection.sendall(encode_echo(payload, method))
    expect_echo(connection, payload)
