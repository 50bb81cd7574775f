//! The server on hosts that forbid system calls or limit resources.

#![allow(unsafe_code, reason = "the seccomp filter is installed between fork and exec")]

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, io, thread};

use ringcall_test_support::raw::{self, BENCH, RawClient};
use ringcall_test_support::{
    ServerProcess, TEST_TIMEOUT, binary, capture_output, capture_stdout, example, ringcall_serve,
    wait_until,
};

use crate::test_server::*;

fn serve(io: &str) -> Command {
    let mut command = binary("ringcall");
    command.args(["serve", "--listen", "127.0.0.1:0", "--io", io]);
    command
}

/// Makes one system call fail in the child, as a container's seccomp profile does.
fn with_failing_syscall(mut command: Command, call: libc::c_long, errno: i32) -> Command {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, call as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | errno as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    // SAFETY: the closure makes only system calls, with a filter that outlives them.
    unsafe {
        command.pre_exec(move || {
            let program =
                libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
            check_syscall(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))?;
            check_syscall(libc::prctl(
                libc::PR_SET_SECCOMP,
                libc::SECCOMP_MODE_FILTER,
                &raw const program,
            ))
        })
    };
    command
}

fn assert_serves(server: &ServerProcess) {
    for method in ["echo", "echoAsync", "echoInline", "echo"] {
        assert_echoes(&mut open(server.address()), BENCH, method, &[5; 100_000]);
    }
}

#[test]
fn without_io_uring_auto_falls_back_and_uring_fails_with_the_remedy() {
    let cases = [
        (libc::SYS_io_uring_setup, libc::EPERM, "seccomp"),
        (libc::SYS_io_uring_setup, libc::ENOSYS, "kernel.io_uring_disabled"),
        (libc::SYS_io_uring_setup, libc::EINVAL, "Linux 6.1"),
        (libc::SYS_io_uring_register, libc::EINVAL, "Linux 6.1"),
        (libc::SYS_io_uring_enter, libc::EPERM, "seccomp"),
    ];
    for (call, errno, remedy) in cases {
        let server = ServerProcess::start(&mut with_failing_syscall(serve("auto"), call, errno));
        assert!(server.wait_for_log("using epoll").contains(remedy));
        assert_serves(&server);

        let output = capture_output(&mut with_failing_syscall(serve("uring"), call, errno));
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains(remedy), "{output:?}");
    }
}

#[test]
fn binary_exits_when_an_event_loop_fails() {
    let output =
        capture_output(&mut with_failing_syscall(serve("epoll"), libc::SYS_epoll_wait, libc::EIO));
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("died"), "{output:?}");
}

#[test]
fn server_runs_unprivileged_with_little_locked_memory() {
    let directory = tempfile::tempdir().unwrap();
    let copy = directory.path().join("ringcall");
    // By another process, so that no fork of this one holds the copy open for writing.
    capture_stdout(Command::new("cp").arg(binary("ringcall").get_program()).arg(&copy));
    capture_stdout(Command::new("chmod").args(["-R", "a+rx"]).arg(directory.path()));
    let start = |kib: u64| {
        let mut command = Command::new(&copy);
        command.args(["serve", "--listen", "127.0.0.1:0"]);
        // SAFETY: the call has no arguments. Root is exempt from the limit, so it becomes nobody.
        if unsafe { libc::geteuid() } == 0 {
            command.uid(65534).gid(65534);
        }
        ServerProcess::start(&mut with_resource_limit(command, libc::RLIMIT_MEMLOCK, kib << 10))
    };
    // The limit is the user's, so these servers' rings compete for it.
    let servers = [64, 64, 64, 64, 0].map(start);
    servers.iter().for_each(assert_serves);
}

#[test]
fn running_out_of_descriptors_only_delays_new_connections() {
    let mut command = with_resource_limit(ringcall_serve(), libc::RLIMIT_NOFILE, 40);
    let server = ServerProcess::start(command.args(["--cores", &select_cores(1)]));
    let mut first = open(server.address());
    first.expect_open();
    let mut others: Vec<_> = (0..60).map(|_| open(server.address())).collect();
    server.wait_for_log("ulimit -n");
    first.expect_open();
    let mut last = others.pop().unwrap();
    drop(others);
    last.expect_open();
}

#[test]
fn one_allowed_cpu_gives_one_loop() {
    let mut command = Command::new("taskset");
    let serve = ringcall_serve();
    let server = ServerProcess::start(
        command.args(["-c", &select_cores(1)]).arg(serve.get_program()).args(serve.get_args()),
    );
    assert_serves(&server);
    assert_eq!(
        read_thread_files(server.id(), "comm").filter(|name| name.starts_with("rc-loop")).count(),
        1
    );
}

/// The contents of one file for each of a process's threads.
fn read_thread_files(pid: u32, file: &str) -> impl Iterator<Item = String> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    tasks.map(move |task| fs::read_to_string(task.unwrap().path().join(file)).unwrap())
}

#[test]
fn idle_server_with_open_connections_does_not_wake() {
    let server = ServerProcess::start(&mut ringcall_serve());
    assert_serves(&server);
    let mut client = open(server.address());
    client.expect_open();
    let activity = || read_thread_files(server.id(), "schedstat").collect::<Vec<_>>();
    wait_until("two seconds without a wake", || {
        let before = activity();
        thread::sleep(Duration::from_secs(2));
        activity() == before
    });
}

#[test]
fn server_listens_on_ipv6_and_on_a_host_name() {
    for listen in ["[::1]:0", "localhost:0"] {
        assert_serves(&ServerProcess::start(
            binary("ringcall").args(["serve", "--listen", listen]),
        ));
    }
}

/// Counting descriptors needs a process in which no other test runs, so this one starts itself again.
#[test]
fn starting_and_stopping_leaks_no_descriptor() {
    const ALONE: &str = "RINGCALL_TEST_ALONE";
    if env::var_os(ALONE).is_none() {
        let mut again = Command::new(env::current_exe().unwrap());
        let report = capture_stdout(
            again
                .args(["--exact", "host::starting_and_stopping_leaks_no_descriptor"])
                .env(ALONE, ""),
        );
        return assert!(report.contains("1 passed"), "{report}");
    }
    // With its `signal` feature, tokio opens one socket pair for the process with the first runtime.
    drop(tokio::runtime::Runtime::new().unwrap());
    let before = count_descriptors(std::process::id());
    for round in 0..200 {
        let server = TestServer::with_builder(two_cores().handlers(1));
        let address = server.server.local_addr();
        let clients = thread::spawn(move || {
            for stream in (0..20).map_while(|_| TcpStream::connect(address).ok()) {
                let bytes = [
                    raw::PREAMBLE,
                    &raw::context("alice", TEST_PROTOCOL),
                    &call(1, "echoAsync", b"x"),
                ]
                .concat();
                _ = RawClient { stream }.stream.write_all(&bytes);
            }
        });
        thread::sleep(Duration::from_micros(round * 5));
        if round % 2 == 0 {
            server.server.shutdown(TEST_TIMEOUT).unwrap();
        } else {
            drop(server);
        }
        clients.join().unwrap();
    }
    wait_until("the descriptors to close", || count_descriptors(std::process::id()) == before);
}

#[test]
fn port_is_free_as_soon_as_a_killed_server_is_reaped() {
    for io in ["uring", "epoll"] {
        for _ in 0..10 {
            let server = ServerProcess::start(&mut serve(io));
            let address = server.address();
            let mut client = open(address);
            client.expect_open();
            drop(server);
            std::net::TcpListener::bind(address).unwrap();
        }
    }
}

#[test]
fn idle_loop_waits_with_no_iowait_where_the_kernel_has_it() {
    let is_supported = io_uring::IoUring::new(2).unwrap().params().is_feature_no_iowait();
    let server = ServerProcess::start(&mut serve("uring"));
    let prefix = format!("{} ", libc::SYS_io_uring_enter);
    let mut blocked_call = None;
    wait_until("a loop to block in io_uring_enter", || {
        blocked_call =
            read_thread_files(server.id(), "syscall").find(|call| call.starts_with(&prefix));
        blocked_call.is_some()
    });
    // The file has the call's number and then its arguments, of which the flags are the fourth.
    let blocked_call = blocked_call.unwrap();
    let flags = u32::from_str_radix(&blocked_call.split(' ').nth(4).unwrap()[2..], 16).unwrap();
    assert_eq!(flags & io_uring::EnterFlags::NO_IOWAIT.bits() != 0, is_supported);
}

#[test]
fn unusable_listener_ends_the_server_with_the_reason() {
    for io in ["uring", "epoll"] {
        let mut server = ServerProcess::start(&mut with_failing_syscall(
            serve(io),
            libc::SYS_accept4,
            libc::EINVAL,
        ));
        // The server may reset the connection before `connect` returns.
        let _connection = TcpStream::connect(server.address());
        server.wait_for_log("the listening socket cannot accept connections");
        assert_eq!(server.wait().code(), Some(1));
    }
}

/// A child whose stdout and stderr the test chooses. It is killed on drop.
struct RedirectedProcess(Child);

impl RedirectedProcess {
    fn read_address(&mut self) -> SocketAddr {
        let mut line = String::new();
        BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        line.trim().strip_prefix("listening on ").unwrap().parse().unwrap()
    }

    fn terminate(&mut self) -> Option<i32> {
        // SAFETY: `kill` takes no pointers. The child is not yet reaped, so the id is still its own.
        check_syscall(unsafe { libc::kill(self.0.id().cast_signed(), libc::SIGTERM) }).unwrap();
        self.wait_for_exit_code()
    }

    fn wait_for_exit_code(&mut self) -> Option<i32> {
        wait_until("the process to exit", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for RedirectedProcess {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// A stream whose writes fail, and one whose writes block for as long as the reader is kept.
fn open_broken_streams() -> ([Stdio; 2], io::PipeReader) {
    let (reader, mut writer) = io::pipe().unwrap();
    // SAFETY: F_GETPIPE_SZ takes no pointer.
    let capacity = unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_GETPIPE_SZ) };
    writer.write_all(&vec![b'\n'; capacity.try_into().unwrap()]).unwrap();
    let full_disk = fs::File::options().write(true).open("/dev/full").unwrap();
    ([full_disk.into(), writer.into()], reader)
}

#[test]
fn broken_stderr_stops_neither_serving_nor_sigterm() {
    let mut namenode = example("namenode");
    namenode.args(["--listen", "127.0.0.1:0"]);
    for mut command in [ringcall_serve(), namenode] {
        let (streams, _reader) = open_broken_streams();
        for stderr in streams {
            let child = command.stdout(Stdio::piped()).stderr(stderr).spawn().unwrap();
            let mut server = RedirectedProcess(child);
            let address = server.read_address();
            // Each request is logged as a warning before its connection is closed.
            for _ in 0..4 {
                let mut stream = TcpStream::connect(address).unwrap();
                stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
                stream.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
                assert!(io::read_to_string(stream).unwrap().starts_with("HTTP/1.1 404"));
            }
            assert_eq!(server.terminate(), Some(0));
        }
    }
}

#[test]
fn broken_stdout_does_not_disable_sigterm() {
    let (streams, _reader) = open_broken_streams();
    for stdout in streams {
        let mut server = RedirectedProcess(
            ringcall_serve().stdout(stdout).stderr(Stdio::null()).spawn().unwrap(),
        );
        // The signal handlers are installed before the loops start.
        wait_until("a loop to start", || {
            let tasks = fs::read_dir(format!("/proc/{}/task", server.0.id())).unwrap();
            let mut names = tasks.flat_map(|task| fs::read_to_string(task?.path().join("comm")));
            names.any(|name| name.starts_with("rc-loop"))
        });
        assert_eq!(server.terminate(), Some(0));
    }
}

#[test]
fn broken_stderr_does_not_change_the_exit_code_of_a_failure() {
    let (streams, _reader) = open_broken_streams();
    for stderr in streams {
        let mut command = with_failing_syscall(serve("epoll"), libc::SYS_epoll_wait, libc::EIO);
        let child = command.stdout(Stdio::null()).stderr(stderr).spawn().unwrap();
        assert_eq!(RedirectedProcess(child).wait_for_exit_code(), Some(1));
    }
}

/// The logger is global, so this test runs again in a process of its own.
#[test]
fn broken_stderr_does_not_block_a_panicking_thread() {
    const IS_CHILD: &str = "RINGCALL_TEST_PANIC";
    const EXIT_CODE: i32 = 42;
    if env::var_os(IS_CHILD).is_some() {
        let flush_guard = ringcall::logging::init();
        thread::spawn(|| panic!("expected panic")).join().unwrap_err();
        drop(flush_guard);
        std::process::exit(EXIT_CODE);
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "host::broken_stderr_does_not_block_a_panicking_thread"]);
    command.arg("--nocapture").env(IS_CHILD, "");
    assert!(
        String::from_utf8_lossy(&capture_output(&mut command).stderr).contains("expected panic")
    );
    let (streams, _reader) = open_broken_streams();
    for stderr in streams {
        let child = command.stdout(Stdio::null()).stderr(stderr).spawn().unwrap();
        assert_eq!(RedirectedProcess(child).wait_for_exit_code(), Some(EXIT_CODE));
    }
}
