"""The parts `listing` and `mix`: a NameNode's messages, from servers that have no namespace."""

from dataclasses import replace
from pathlib import Path

from fairness import FAIR
from part import Files, PartContext
from plan import BASELINES, HADOOP, Contender, Metric, Workload
from results import Results
from rounds import require_every_run, run_rounds
from secured import start_kdc
from tables import format_spread, render_detail_table, render_page, render_table

LISTING_WORKLOADS = [Workload("listing-1000", connections=1, sizes=(1000,), duration_factor=2)]
MIX_WORKLOADS = [
    Workload("mix-pipelined", connections=100, depth=16, sizes=(0,), duration_factor=2)
]
PROGRAMS = {"ringcall": "mock-namenode", "ringcall, mimalloc": "mock-namenode-mimalloc"}
SERVER_JIT_SECONDS = 15
CLIENT_JIT_SECONDS = 8
# Time for the last handshakes, which precede the load.
HANDSHAKE_SECONDS = 1

METHOD = """\
Each server has one core and its client another. Each value is the median of {rounds} shuffled
rounds, with the lowest and highest in brackets. Ratios are taken within a round."""
LISTING_METHOD = """\
Each framework's own client lists 1,000 files, one call at a time. For each call the server builds
the `HdfsFileStatus` entries, and the client decodes and frees them. tonic encodes them with prost,
and tarpc with bincode; both use mimalloc."""
MIX_METHOD = """\
100 connections each keep 16 calls in flight: 50% `getFileInfo`, 30% `getBlockLocations` of one
block with three replicas, 10% `getListing` of ten files, and 10% `create`. The features are
Kerberos authentication, 100 proxy users, service ACLs, caller contexts, the fair queue, and the
retry cache for `create`. ringcall's client sends every load, and does not decode the responses."""


def run_listing_part(context: PartContext) -> Files:
    ringcall = [
        Contender(name, (program, "serve"), (program, "list"), is_ringcall=True)
        for name, program in list_programs(context)
    ]
    peers = [
        Contender(
            HADOOP,
            build_hadoop_serve(context),
            (*build_java_command(context), "ringcall.ListingLoad"),
            load_jit_seconds=CLIENT_JIT_SECONDS,
        ),
        *(
            replace(each, load=(*each.load[:-1], "list"))
            for each in map(context.get_contender, BASELINES)
        ),
    ]
    # The warm-up of Hadoop's client also warms up its server, so only the first round has less.
    [results] = run_rounds([*ringcall, *peers], context)
    pairs = [(each, peer) for each in ringcall for peer in peers]
    metrics = [Metric.SERVER_CPU, Metric.CLIENT_CPU]
    yield "listing.md", render_part("A large listing", LISTING_METHOD, results, pairs, metrics)
    require_every_run([results])


def run_mix_part(context: PartContext) -> Files:
    with start_kdc() as directory:
        plain, featured, hadoop = build_mix_contenders(context, directory)
        [results] = run_rounds([featured, plain, hadoop], context)
    pairs = [(featured, plain), (featured, hadoop)]
    metrics = [Metric.SERVER_CPU]
    yield "mix.md", render_part("A NameNode's mix of calls", MIX_METHOD, results, pairs, metrics)
    require_every_run([results])


def build_mix_contenders(context: PartContext, directory: Path) -> list[Contender]:
    """Returns ringcall without the features, ringcall with them, and Hadoop with them."""
    _, program = list_programs(context)[0]
    principal = "ringcall/localhost@RING.TEST"
    kerberos = "-Dhadoop.security.authentication=kerberos"
    features = (
        kerberos,
        f"-Dringcall.server.kerberos.principal={principal}",
        f"-Dringcall.server.keytab.file={directory}/service.keytab",
        "-Dhadoop.proxyuser.alice.users=*",
        "-Dhadoop.proxyuser.alice.hosts=*",
        "-Dhadoop.security.authorization=true",
        "-Dsecurity.client.protocol.acl=*",
        FAIR,
    )
    login = (
        kerberos,
        f"-Ddfs.namenode.kerberos.principal={principal}",
        f"-Dringcall.client.keytab.file={directory}/alice.keytab",
    )
    featured = Contender(
        "ringcall, features on",
        (program, "serve", "--retry-cache", *features),
        (program, "mix", "--impersonate", *login),
        is_ringcall=True,
        load_jit_seconds=HANDSHAKE_SECONDS,
        connects_serially=True,
    )
    properties = (
        f"-Djava.security.krb5.conf={directory}/krb5.conf",
        f"-Djdk.net.hosts.file={directory}/hosts",
    )
    return [
        replace(
            featured, name="ringcall, features off", serve=(program, "serve"), load=(program, "mix")
        ),
        featured,
        replace(
            featured,
            name=f"{HADOOP}, features on",
            serve=(*build_hadoop_serve(context, *properties), *features),
            is_ringcall=False,
            jit_seconds=SERVER_JIT_SECONDS,
        ),
    ]


def list_programs(context: PartContext) -> list[tuple[str, str]]:
    """Returns the contender name and the path of each build of ringcall's mock NameNode."""
    return [
        (name, context.binaries.get_path(f"examples/{file}")) for name, file in PROGRAMS.items()
    ]


def build_java_command(context: PartContext) -> tuple[str, ...]:
    """Returns the command of Hadoop's server, up to its main class."""
    serve = context.get_contender(HADOOP).serve
    return serve[: serve.index("ringcall.HadoopServer")]


def build_hadoop_serve(context: PartContext, *properties: str) -> tuple[str, ...]:
    java = build_java_command(context)
    tuning = context.get_contender(HADOOP).serve[len(java) + 1 :]
    return (*java, *properties, "ringcall.MockNameNode", *tuning)


def render_part(
    title: str,
    description: str,
    results: Results,
    pairs: list[tuple[Contender, Contender]],
    metrics: list[Metric],
) -> str:
    rows = [
        [
            f"{top.name} to {bottom.name}",
            *(format_spread(results.compute_ratio(top, bottom, metric)) for metric in metrics),
        ]
        for top, bottom in pairs
    ]
    ratios = render_table(
        ["ratio", *(metric.value.removesuffix(", µs") for metric in metrics)], rows
    )
    method = METHOD.format(rounds=len(results.rounds))
    return render_page(title, description, method, render_detail_table(results), ratios)
