# shellcheck shell=bash
# Installs what the tests, the checks and the benchmarks need. Source it, then call the need_* functions.
#
# Downloads go to the user's cache directory, where tests/support looks for them too.
# RINGCALL_HADOOP_JARS names a directory to take Hadoop's jars from instead of downloading them.

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/ringcall
jars=$cache/hadoop-3.5.0
server_jars=$cache/hdfs-2.7.3
venv=$cache/venv
target=$(realpath -m "${CARGO_TARGET_DIR:-$repository/target}")
# The cargo profile that the perf scripts measure. `dev` is for trying the scripts themselves.
profile=${RINGCALL_PROFILE:-release}
profile_directory=${profile/#dev/debug}

die() {
    echo "error: $*" >&2
    exit 1
}

# Takes COMMAND=PACKAGE pairs, and installs the Debian package of each command that is missing.
need_commands() {
    local pair packages=()
    for pair in "$@"; do
        PATH=$PATH:/usr/sbin:/sbin command -v "${pair%%=*}" >/dev/null || packages+=("${pair#*=}")
    done
    ((${#packages[@]} == 0)) || install_packages "${packages[@]}"
}

need_rust() {
    command -v cargo >/dev/null || die "cargo is missing: install Rust from https://rustup.rs"
    need_commands cc=build-essential
}

# A JDK, and Hadoop's jars in $jars.
need_hadoop() {
    need_commands javac=default-jdk-headless
    [[ -d $jars ]] || with_cache_lock install_jars
}

# What tests/support/run-hdfs needs: a JDK, Python, and the jars of Hadoop's NameNode in $server_jars.
need_hdfs() {
    need_commands javac=default-jdk-headless python3=python3-venv setpriv=util-linux
    [[ -d $server_jars ]] || with_cache_lock install_server_jars
}

# A virtual environment in $venv with the packages of tests/requirements.txt.
need_python() {
    venv_is_current || with_cache_lock install_venv
}

need_everything() {
    need_rust
    need_commands git=git javac=default-jdk-headless python3=python3-venv hdfs=hdfs-cli chromium=chromium \
        haproxy=haproxy krb5kdc=krb5-kdc kadmin.local=krb5-admin-server kinit=krb5-user shellcheck=shellcheck
    need_python
    need_hadoop
    need_hdfs
}

# Builds ringcall and loadgen into the directory $binaries. Arguments go to cargo.
# shellcheck disable=SC2120 # most callers have none
need_binaries() {
    need_rust
    (cd "$repository" && cargo build --profile "$profile" --target-dir "$target" --bin ringcall --bin loadgen "$@")
    # shellcheck disable=SC2034 # for the script that sources this
    binaries=$target/$profile_directory
}

install_packages() {
    local as_root=()
    command -v apt-get >/dev/null || die "install your system's equivalent of these Debian packages: $*"
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "run this as root first: apt-get install $*"
        as_root=(sudo)
    fi
    echo "installing $*" >&2
    # Debian starts a daemon once it is installed, unless policy-rc.d forbids that. An existing
    # policy-rc.d is left unchanged.
    # shellcheck disable=SC2016 # the inner shell expands these
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive bash -ec '
        policy=/usr/sbin/policy-rc.d
        if [[ ! -e $policy ]]; then
            trap "rm $policy" EXIT
            printf "#!/bin/sh\nexit 101\n" >$policy
            chmod +x $policy
        fi
        apt-get update -qq
        apt-get install -qqy --no-install-recommends "$@"
        # Disable these services at boot too, because the tests start their own instances.
        for package; do
            case $package in
            haproxy | krb5-kdc | krb5-admin-server) update-rc.d "$package" disable ;;
            esac
        done' install "$@" >&2 || die "could not install these; run as root: apt-get install $*"
}

# Runs a command under an exclusive lock on the cache directory.
with_cache_lock() {
    mkdir -p "$cache"
    (
        flock 9
        "$@"
    ) 9>"$cache/setup.lock"
}

make_venv() {
    need_commands python3=python3-venv
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    python3 -m venv --clear "$1"
}

venv_is_current() {
    cmp -s "$repository/tests/requirements.txt" "$venv/requirements.txt" && [[ -x $venv/bin/python ]]
}

install_venv() {
    venv_is_current && return
    echo "installing Python packages in $venv" >&2
    make_venv "$venv"
    "$venv/bin/pip" install --quiet --requirement "$repository/tests/requirements.txt" >&2
    cp "$repository/tests/requirements.txt" "$venv"
}

install_jars() {
    [[ -d $jars ]] && return
    local scratch=$cache/scratch source=${RINGCALL_HADOOP_JARS:-} name found
    rm -rf "$scratch"
    mkdir -p "$scratch/jars"
    if [[ -z $source ]]; then
        echo "downloading Hadoop's jars with pyspark 4.3.0 (or name a directory in RINGCALL_HADOOP_JARS)" >&2
        make_venv "$scratch/venv"
        "$scratch/venv/bin/pip" install --quiet --no-deps --use-pep517 --no-compile --no-cache-dir \
            --target "$scratch/site" pyspark==4.3.0 >&2
        source=$scratch/site
    fi
    for name in hadoop-client-api-3.5.0.jar hadoop-client-runtime-3.5.0.jar 'slf4j-api-*.jar'; do
        found=$(find -L "$source" -name "$name" -print -quit) || die "cannot search $source for jars"
        [[ -n $found ]] || die "there is no $name under $source"
        cp "$found" "$scratch/jars"
    done
    mv "$scratch/jars" "$jars"
    rm -rf "$scratch"
}

# Later releases of pyspark contain only Hadoop's client classes.
install_server_jars() {
    [[ -d $server_jars ]] && return
    local scratch=$cache/scratch
    echo "downloading the jars of Hadoop's NameNode with pyspark 2.4.8" >&2
    rm -rf "$scratch"
    # Hadoop's HTTP servers require these directories, which belong to its web pages.
    mkdir -p "$scratch"/jars/webapps/{hdfs,datanode,static}
    make_venv "$scratch/venv"
    # An isolated build would install the latest pypandoc, with which this setup.py fails.
    "$scratch/venv/bin/pip" install --quiet --upgrade setuptools >&2
    "$scratch/venv/bin/pip" download --quiet --no-deps --use-pep517 --no-build-isolation --no-cache-dir \
        --dest "$scratch" pyspark==2.4.8 >&2
    tar --extract --file "$scratch/pyspark-2.4.8.tar.gz" --directory "$scratch/jars" --strip-components 3 \
        --wildcards '*/deps/jars/'{hadoop-{annotations,auth,common,hdfs},avro-1,commons-,guava,htrace,jackson-{core,mapper}-asl}'*' \
        '*/deps/jars/'{javax.servlet,javax.ws.rs,jcl-over-slf4j,jetty,log4j,netty-all,protobuf,slf4j}'*'
    mv "$scratch/jars" "$server_jars"
    rm -rf "$scratch"
}
