//! CPU lists, memory limits and filters on system calls.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::{Command, Output, Stdio};
use std::{fs, io};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::prctl;
use nix::unistd::Pid;
use syscalls::Sysno;
use tempfile::TempDir;

use crate::support::{Client, Port, Server, Setup, Value, poll};

fn cpus_of(thread: i32) -> Vec<usize> {
    let set = sched_getaffinity(Pid::from_raw(thread)).unwrap_or_default();
    (0..CpuSet::count()).filter(|cpu| set.is_set(*cpu) == Ok(true)).collect()
}

/// The CPUs of each thread, by its name.
fn threads(pid: u32) -> BTreeMap<String, Vec<usize>> {
    let describe = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.ok()?;
        let name = fs::read_to_string(entry.path().join("comm")).ok()?.trim().into();
        let cpus = cpus_of(entry.file_name().to_str()?.parse().ok()?);
        (!cpus.is_empty()).then_some((name, cpus))
    };
    fs::read_dir(format!("/proc/{pid}/task")).unwrap().filter_map(describe).collect()
}

#[test]
fn pin_cores_decides_whether_a_core_keeps_to_one_cpu() {
    let allowed = cpus_of(0);
    for (choice, expected) in [("yes", &allowed[..1]), ("no", &allowed[..])] {
        let server = Server::start(Setup::shards(2), &["--pin-cores", choice]);
        assert_eq!(threads(server.pid())["core-0"], expected, "{choice}");
    }
}

#[test]
fn cpu_lists_hold_the_process_and_the_thread_that_syncs() {
    let allowed = cpus_of(0);
    let (first, last) = (allowed[0], allowed[allowed.len() - 1]);
    let lists = [format!("{last},1023"), first.to_string()];
    let flags = ["--server_cpulist", &lists[0], "--bio-cpulist", &lists[1]];
    let server = Server::start(Setup::shards(2), &flags);
    let is_placed = |all: &BTreeMap<_, _>| all.get("aof-syncer") == Some(&vec![first]);
    let mut others = poll(|| Some(threads(server.pid())).filter(is_placed)).unwrap();
    others.remove("aof-syncer");
    assert!(others.len() > 2 && others.values().all(|cpus| *cpus == [last]), "{others:?}");

    let server = Server::start(Setup::shards(1), &["--server-cpulist", "1023"]);
    assert!(server.log().contains("server-cpulist has no effect: no such CPU"));
}

#[test]
fn settings_that_cannot_fit_get_a_warning() {
    let warning = "The kernel may end this process as it fills: maxmemory 1048576000mb";
    let server = Server::start(Setup::shards(1), &["--maxmemory", "1024000gb"]);
    assert!(server.log().contains(warning), "{}", server.log());
    let server = Server::start(Setup::shards(1), &["--maxmemory", "10mb"]);
    assert!(!server.log().contains("The kernel may end"));
}

/// Has the kernel kill the program at any of `calls`, as systemd's `SystemCallFilter=` does.
#[expect(unsafe_code, reason = "a filter must be installed between fork and exec")]
fn forbid(command: &mut Command, calls: &[i64]) {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut program = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for call in calls {
        program.push(step(libc::BPF_JMP | libc::BPF_JEQ, 1, *call as u32));
        program.push(step(libc::BPF_RET, 0, libc::SECCOMP_RET_KILL_PROCESS));
    }
    program.push(step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW));
    let install = move || {
        let filter = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
        prctl::set_no_new_privs()?;
        // SAFETY: the kernel copies the program, which outlives the call.
        match unsafe {
            libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const filter)
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(install) };
}

/// Runs a server under a filter. If it starts, it is made to write and save, and gives the CPUs of a core.
fn run_without(calls: &[i64], flags: &[&str], write: &str) -> (Output, Option<Vec<usize>>) {
    let (dir, port) = (TempDir::new().unwrap(), Port::reserve());
    let mut command = Command::new(env!("CARGO_BIN_EXE_slotwise"));
    command.args(["--bind", "127.0.0.1", "--port", &port.number().to_string(), "--shards", "2"]);
    forbid(command.args(flags).current_dir(&dir), calls);
    let mut server = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let client = poll(|| match server.try_wait().unwrap() {
        Some(_) => Some(None),
        None => Client::try_connect(port.number()).ok().map(Some),
    });
    let cpus = client.unwrap().map(|mut client| {
        let reply = client.run(write);
        let cpus = threads(server.id()).remove("core-0").unwrap();
        client.send(&["SHUTDOWN"]);
        assert_eq!(reply, Value::ok());
        cpus
    });
    let output = server.wait_with_output().unwrap();
    assert_eq!(dir.path().join("dump.rdb").exists(), cpus.is_some(), "{output:?}");
    (output, cpus)
}

#[test]
fn the_server_does_without_the_calls_that_a_filter_would_kill_it_for() {
    let allowed = cpus_of(0);
    let resources = [
        libc::SYS_sched_setaffinity,
        libc::SYS_mbind,
        libc::SYS_set_mempolicy,
        libc::SYS_setrlimit,
    ];
    for (calls, flags, expected, line) in [
        (&resources[..], ["--bio-cpulist", "0"], &allowed[..], "Cores are not pinned: a filter"),
        (&resources[1..], ["--pin-cores", "yes"], &allowed[..1], "Ready"),
        (&[libc::SYS_io_uring_setup], ["--pin-cores", "yes"], &allowed[..1], "Using epoll"),
    ] {
        let (output, cpus) = run_without(calls, &flags, "SET kept 1");
        assert!(
            output.status.success() && String::from_utf8_lossy(&output.stdout).contains(line),
            "{output:?}"
        );
        assert_eq!(cpus.unwrap(), expected, "{calls:?}");
    }
    let (output, _) = run_without(&resources, &["--pin-cores", "yes"], "SET kept 1");
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("forbids sched_setaffinity"));
}

#[test]
fn a_growing_server_makes_only_the_calls_of_its_seccomp_profile() {
    let profile = include_str!("../../tuning/seccomp.json");
    // The C library falls back from `clone3`, which the profile leaves out on purpose.
    let is_unlisted =
        |call: &Sysno| *call != Sysno::clone3 && !profile.contains(&format!("\"{call}\""));
    let unlisted = Vec::from_iter(Sysno::iter().filter(is_unlisted).map(|call| call.id().into()));
    let flags = ["--enable-debug-command", "yes", "--appendonly", "yes"];
    // Each heap passes the size from which it has huge pages made for it.
    let (output, cpus) = run_without(&unlisted, &flags, "DEBUG POPULATE 50000 key 4000");
    assert!(output.status.success() && cpus.is_some(), "{output:?}");
}
