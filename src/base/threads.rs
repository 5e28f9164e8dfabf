//! Starting a thread, such that a lack of room for it is an error.

use std::{io, ptr, thread};

/// For a thread that runs no script.
pub const PLAIN_STACK_BYTES: usize = 2 << 20;
/// More than the standard library maps for a thread's signal stack.
const SIGNAL_STACK_BYTES: usize = 256 << 10;

/// A new thread panics if it cannot map its signal stack, so this looks for room first.
#[expect(unsafe_code, reason = "a trial mapping")]
pub fn builder(name: &str, stack_bytes: usize) -> io::Result<thread::Builder> {
    let (len, access) = (stack_bytes + SIGNAL_STACK_BYTES, libc::PROT_READ | libc::PROT_WRITE);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the kernel picks addresses that are not in use, and nothing uses them meanwhile.
    let has_room = unsafe {
        let start = libc::mmap(ptr::null_mut(), len, access, flags, -1, 0);
        start != libc::MAP_FAILED && libc::munmap(start, len) == 0
    };
    match has_room {
        true => Ok(thread::Builder::new().name(name.into()).stack_size(stack_bytes)),
        false => Err(io::Error::last_os_error()),
    }
}
