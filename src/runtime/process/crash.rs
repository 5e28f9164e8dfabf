//! What happens on a panic or a fatal signal. A daemon has no standard error, so it goes to the log.
#![expect(unsafe_code, reason = "signal handlers")]

use std::ffi::{c_int, c_void};
use std::io::{self, Write};
use std::panic::{self, PanicHookInfo};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{process, ptr, thread};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use super::reporter;
use crate::base::privacy::UserData;
use crate::control::config::ProcessSettings;
use crate::storage::heap;

const FATAL: [Signal; 5] =
    [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGILL, Signal::SIGFPE, Signal::SIGABRT];
const SIGNAL_STACK_BYTES: usize = 64 << 10;

static LOGS_STACK: AtomicBool = AtomicBool::new(true);
static EXITS_ON_PANIC: AtomicBool = AtomicBool::new(false);
static HAS_CRASHED: AtomicBool = AtomicBool::new(false);

pub(super) fn install() -> io::Result<()> {
    panic::set_hook(Box::new(|panic| on_panic(panic)));
    let flags = SaFlags::SA_ONSTACK | SaFlags::SA_RESTART;
    let handlers = FATAL.map(|signal| (signal, SigHandler::SigAction(on_fatal_signal)));
    for (signal, handler) in handlers.into_iter().chain([(PROBE, SigHandler::Handler(on_probe))]) {
        // SAFETY: the handlers neither allocate nor lock.
        unsafe { sigaction(signal, &SigAction::new(handler, flags, SigSet::empty())) }?;
    }
    widen_signal_stack();
    Ok(())
}

pub(super) fn apply(settings: &ProcessSettings) {
    LOGS_STACK.store(settings.crash_log_enabled, Relaxed);
    EXITS_ON_PANIC.store(settings.use_exit_on_panic, Relaxed);
}

/// Whether the process is only waiting for its report.
#[inline]
pub(super) fn has_crashed() -> bool {
    HAS_CRASHED.load(Relaxed)
}

/// Handlers have a stack of their own, so that an overflow is reported too. The one that a thread
/// starts with leaves the unwinder little room.
pub(super) fn widen_signal_stack() {
    if let Ok(stack) = heap::leak_uncounted(SIGNAL_STACK_BYTES) {
        let stack =
            libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: stack.len() };
        // SAFETY: the memory is never freed, and has no other use.
        unsafe { libc::sigaltstack(&stack, ptr::null_mut()) };
    }
}

fn on_panic(panic: &PanicHookInfo) -> ! {
    HAS_CRASHED.store(true, Relaxed);
    let description = describe(panic);
    log::error!("{description}");
    _ = writeln!(io::stderr(), "slotwise: {description}");
    report(reporter::PANIC, 0);
    if EXITS_ON_PANIC.load(Relaxed) {
        process::exit(1);
    }
    restore_default(Signal::SIGABRT as c_int);
    process::abort()
}

fn describe(panic: &PanicHookInfo) -> String {
    let message = match panic.payload().downcast_ref::<&str>() {
        Some(literal) => literal.to_string(),
        // A formatted message may hold a client's data.
        None => UserData(panic.payload_as_str().unwrap_or_default()).to_string(),
    };
    let (thread, place) = (thread::current(), panic.location().map(ToString::to_string));
    let (thread, place) = (thread.name().unwrap_or("A thread"), place.unwrap_or_default());
    format!("{thread} panicked at {place}: {message}")
}

extern "C" fn on_fatal_signal(signal: c_int, details: *mut libc::siginfo_t, _: *mut c_void) {
    HAS_CRASHED.store(true, Relaxed);
    // SAFETY: the kernel passes valid details. Only a signal of its own has an address.
    let address = unsafe { if (*details).si_code > 0 { (*details).si_addr().addr() } else { 0 } };
    report(signal as usize, address);
    restore_default(signal);
    // SAFETY: it has no preconditions. The signal arrives on return, so a core dump shows the fault.
    unsafe { libc::raise(signal) };
}

/// The signal with which the watchdog asks a thread for its stack.
pub(super) const PROBE: Signal = Signal::SIGALRM;

extern "C" fn on_probe(_: c_int) {
    let interrupted = nix::Error::last_raw();
    reporter::send_stack(reporter::STALL, 0);
    nix::Error::set_raw(interrupted);
}

fn report(reason: usize, address: usize) {
    if LOGS_STACK.load(Relaxed) {
        reporter::send_stack(reason, address);
        reporter::await_crash_report();
    }
}

fn restore_default(signal: c_int) {
    // SAFETY: it installs no code.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}
