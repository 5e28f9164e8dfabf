//! The thread that logs stack traces.
//!
//! A thread in a signal handler may be inside the allocator or hold the log's lock. So it only
//! collects its return addresses, and sends them here through a pipe.
#![expect(unsafe_code, reason = "it walks a stack in a signal handler")]

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;
use std::{ptr, thread};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;

use super::watchdog;
use crate::base::threads;

/// A message is small enough for a pipe to keep it whole.
const FRAMES: usize = 100;
const WORD: usize = size_of::<usize>();
/// How long a crashed thread waits for its report, which may need a lock that the thread holds.
const TIMEOUT: Duration = Duration::from_secs(10);
const STEP: Duration = Duration::from_millis(5);

/// The first word of a message, unless that is the number of a fatal signal.
const WAKE: usize = 0;
pub(super) const PANIC: usize = usize::MAX;
pub(super) const STALL: usize = usize::MAX - 1;

/// The reason for the message, the address at fault, and return addresses up to the first zero.
type Message = [[u8; WORD]; 2 + FRAMES];

static PIPE: OnceLock<PipeWriter> = OnceLock::new();
static HAS_REPORTED_CRASH: AtomicBool = AtomicBool::new(false);

pub(super) fn start() -> io::Result<()> {
    let (reader, writer) = io::pipe()?;
    PIPE.get_or_init(|| writer);
    // The first walk sets the unwinder up, which a handler must not have to do.
    backtrace::trace(|_| true);
    threads::builder("reporter", threads::PLAIN_STACK_BYTES)?.spawn(move || run(reader)).map(drop)
}

/// Makes the watchdog look at its settings.
pub(super) fn wake() {
    send(&[WAKE.to_ne_bytes(); _]);
}

/// Has the calling thread's stack logged. Safe in a signal handler.
pub(super) fn send_stack(reason: usize, address: usize) {
    let mut message: Message = [[0; WORD]; _];
    (message[0], message[1]) = (reason.to_ne_bytes(), address.to_ne_bytes());
    let mut frames = message[2..].iter_mut();
    let note = |frame: &backtrace::Frame| {
        frames.next().map(|word| *word = frame.ip().expose_provenance().to_ne_bytes()).is_some()
    };
    // SAFETY: the unwinder of this platform needs no lock around it.
    unsafe { backtrace::trace_unsynchronized(note) };
    send(&message);
}

fn send(message: &Message) {
    if let Some(mut pipe) = PIPE.get() {
        _ = pipe.write_all(message.as_flattened());
    }
}

/// Safe in a signal handler.
pub(super) fn await_crash_report() {
    let mut waited = Duration::ZERO;
    while !HAS_REPORTED_CRASH.load(Acquire) && waited < TIMEOUT {
        thread::sleep(STEP);
        waited += STEP;
    }
}

fn run(mut pipe: PipeReader) {
    let mut message: Message = [[0; WORD]; _];
    loop {
        let rest = watchdog::check().and_then(|rest| PollTimeout::try_from(rest).ok());
        let mut readable = [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)];
        if poll(&mut readable, rest.unwrap_or(PollTimeout::NONE)) == Ok(1)
            && pipe.read_exact(message.as_flattened_mut()).is_ok()
        {
            report(message.map(usize::from_ne_bytes));
        }
    }
}

fn report([reason, address, frames @ ..]: [usize; 2 + FRAMES]) {
    match reason {
        WAKE => return,
        PANIC | STALL => {}
        _ => {
            let signal = Signal::try_from(reason as i32).map_or("unknown", Signal::as_str);
            let version = env!("CARGO_PKG_VERSION");
            log::error!(
                "slotwise {version} crashed by signal: {reason} ({signal}) at {address:#x}"
            );
        }
    }
    for (depth, frame) in frames.into_iter().take_while(|frame| *frame != 0).enumerate() {
        let mut description = String::new();
        // Of the functions that were inlined into each other, the outermost comes last.
        backtrace::resolve(ptr::with_exposed_provenance_mut(frame), |symbol| {
            description = symbol.name().map(|name| format!("{name:#}")).unwrap_or_default();
            if let Some((file, line)) = symbol.filename().zip(symbol.lineno()) {
                description += &format!(" at {}:{line}", file.display());
            }
        });
        log::warn!("{depth:>4}: {frame:#x} {description}");
    }
    match reason {
        // The symbols would count against `maxmemory` for good.
        STALL => backtrace::clear_symbol_cache(),
        _ => HAS_REPORTED_CRASH.store(true, Release),
    }
}
