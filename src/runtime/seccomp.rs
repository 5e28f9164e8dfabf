//! Finds out whether a seccomp filter would end the process at a system call that it can do without.
//!
//! Docker's filter answers a call that it forbids with an error, but systemd's kills. A process
//! cannot read its filter, so a child makes the call first.

use std::ffi::c_long;
use std::io::{self, Read};
use std::sync::LazyLock;

use nix::sys::prctl;
use nix::sys::wait::waitpid;
use nix::unistd::{self, ForkResult};

pub(super) static SURVIVES_AFFINITY: LazyLock<bool> =
    LazyLock::new(|| survives(libc::SYS_sched_setaffinity));
pub(super) static SURVIVES_MBIND: LazyLock<bool> = LazyLock::new(|| survives(libc::SYS_mbind));
pub(super) static SURVIVES_URING: LazyLock<bool> =
    LazyLock::new(|| survives(libc::SYS_io_uring_setup));

#[expect(unsafe_code, reason = "a system call without a wrapper")]
fn survives(call: c_long) -> bool {
    // SAFETY: it only gives the mode, which is 0 without a filter.
    let is_filtered = unsafe { libc::prctl(libc::PR_GET_SECCOMP) } > 0;
    !is_filtered || child_survives(call).is_ok()
}

/// The child answers through a pipe, since its status is lost if SIGCHLD is being ignored.
#[expect(unsafe_code, reason = "a fork")]
fn child_survives(call: c_long) -> io::Result<()> {
    let (mut reader, writer) = io::pipe()?;
    // SAFETY: the child only makes system calls, so it needs no lock of another thread.
    let ForkResult::Parent { child } = unsafe { unistd::fork() }? else {
        // Its death must leave no core file.
        _ = prctl::set_dumpable(false);
        // SAFETY: with zeros for arguments, these calls fail or do nothing.
        unsafe { libc::syscall(call, 0usize, 0usize, 0usize, 0usize, 0usize, 0usize) };
        _ = unistd::write(&writer, &[0]);
        // SAFETY: it runs none of the parent's exit handlers.
        unsafe { libc::_exit(0) }
    };
    drop(writer);
    let answer = reader.read_exact(&mut [0]);
    _ = waitpid(child, None);
    answer
}
