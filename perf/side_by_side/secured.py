"""The part `secured`: both mechanisms at each level, and handshakes, beside Hadoop."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import measure
from part import Files, PartContext
from plan import HADOOP, QUEUED, Contender, Workload
from rounds import require_every_run, run_rounds
from tables import render_report

KDC = Path(__file__).parents[2] / "tests/security/kdc"
LEVELS = ["authentication", "integrity", "privacy"]
# Time for the login and the handshakes, which precede the load.
LOGIN_SECONDS = 0.5
# The JIT warm-up time per workload.
JIT_SECONDS = 10
NOTE = "loadgen generates the load, and ringcall's client the handshakes."


@dataclass(frozen=True)
class SecuredWorkload(Workload):
    mechanism: str = ""
    level: str = ""

    def build_options(self) -> list[str]:
        return [
            *super().build_options(),
            f"-Dhadoop.security.authentication={self.mechanism}",
            f"-Dhadoop.rpc.protection={self.level}",
        ]

    def describe(self) -> str:
        if self.reconnects:
            return f"{self.mechanism}, a handshake for each call, {self.connections} at once"
        return f"{self.mechanism} {self.level}, {super().describe()}"


BASE = SecuredWorkload("", connections=16, depth=16, level=LEVELS[0])
WORKLOADS = [
    workload
    for mechanism in ["kerberos", "token"]
    for workload in [
        *(
            replace(BASE, name=f"{mechanism}-{level}", mechanism=mechanism, level=level)
            for level in LEVELS
        ),
        replace(
            BASE, name=f"{mechanism}-handshakes", mechanism=mechanism, depth=1, reconnects=True
        ),
    ]
]


def run_part(context: PartContext) -> Files:
    with start_kdc() as directory:
        all_results = run_rounds(build_contenders(context, directory), context)
    yield (
        "secured.md",
        render_report("ringcall beside Hadoop, secured", NOTE, all_results, context.seconds),
    )
    require_every_run(all_results)


@contextmanager
def start_kdc() -> Iterator[Path]:
    """Runs a KDC, sets KRB5_CONFIG, and yields the directory that contains the keytabs."""
    port = measure.find_free_port()
    with (
        tempfile.TemporaryDirectory() as directory,
        measure.start_server((str(KDC), directory, str(port))),
    ):
        os.environ["KRB5_CONFIG"] = f"{directory}/krb5.conf"
        try:
            yield Path(directory)
        finally:
            del os.environ["KRB5_CONFIG"]


def build_contenders(context: PartContext, directory: Path) -> list[Contender]:
    """Returns secured ringcall and Hadoop servers, paired with each workload's load generator."""
    ringcall = context.get_contender(QUEUED)
    hadoop = context.get_contender(HADOOP)
    ringcall_token = directory / "ringcall.token"
    hadoop_token = directory / "hadoop.token"
    principal = "-Dringcall.server.kerberos.principal=ringcall/localhost@RING.TEST"
    server = (
        principal,
        f"-Dringcall.server.keytab.file={directory}/service.keytab",
        "-Dhadoop.security.authentication=kerberos",
        f"-Dhadoop.rpc.protection={','.join(LEVELS)}",
    )
    main_class = hadoop.serve.index("ringcall.HadoopServer")
    hadoop_serve = (
        *hadoop.serve[:main_class],
        f"-Djava.security.krb5.conf={directory}/krb5.conf",
        f"-Djdk.net.hosts.file={directory}/hosts",
        "ringcall.SecureServer",
        *hadoop.serve[main_class + 1 :],
        f"-Dtoken.file={hadoop_token}",
    )
    servers = [
        replace(ringcall, serve=(*ringcall.serve, *server, "--token-file", str(ringcall_token))),
        replace(hadoop, serve=(*hadoop_serve, *server), jit_seconds=JIT_SECONDS),
    ]
    # A client prefers a token to Kerberos, so only the token workloads get one.
    logins = {
        "kerberos": (principal, f"-Dringcall.client.keytab.file={directory}/alice.keytab"),
        "token": (f"-Dhadoop.token.files={ringcall_token},{hadoop_token}",),
    }
    handshake_load = (context.binaries.get_path("examples/handshake-load"),)
    return [
        replace(
            each,
            load=(
                *(handshake_load if workload.reconnects else each.load),
                *logins[workload.mechanism],
            ),
            closed_loop_options=() if workload.reconnects else each.closed_loop_options,
            load_jit_seconds=LOGIN_SECONDS,
            only=(workload.name,),
        )
        for workload in WORKLOADS
        for each in servers
    ]
