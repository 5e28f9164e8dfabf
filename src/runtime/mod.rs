//! The server on a real machine: threads, sockets, clocks and signals.

#![expect(clippy::disallowed_methods, reason = "this is the module that has clocks and files")]

mod assembly;
mod balance;
pub mod cgroup;
mod cluster;
pub mod cpus;
mod descriptors;
mod dial;
mod direct;
mod disk;
mod driver;
mod dry_disk;
mod epoll;
mod error;
mod event_loop;
mod jobs;
mod large_file;
mod listeners;
mod loads;
mod machine;
mod metrics;
mod network;
mod pages;
mod peers;
mod predecessor;
pub mod process;
pub mod rehearsal;
mod resolver;
mod seccomp;
pub mod sentinel;
mod shared_cpu;
#[cfg(test)]
mod simulator;
pub mod sizing;
mod sockets;
pub mod supervisor;
mod tls;
mod uring;

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fs, io};

use nix::sys::signal::{SigSet, Signal};

use self::assembly::{assemble, start_cores};
use self::cpus::{Allowance, Placement};
pub use self::descriptors::needed_descriptors;
pub use self::disk::sync_directory;
pub use self::dry_disk::may_write;
use self::epoll::Epoll;
use self::error::{StartError, URING_ADVICE, cannot};
use self::machine::Machine;
pub use self::pages::TRANSPARENT_SWITCH;
pub use self::tls::{Connector, ConnectorSettings};
use self::uring::Uring;
use crate::base::hash;
use crate::control::Config;
use crate::control::acl::Users;
use crate::control::config::IoBackend;
use crate::engine::context::Job;
use crate::services::lifecycle;
use crate::services::lifecycle::ShutdownRequest;
use crate::services::persistence::Persistence;

/// Accepting waits for a load that is this quick or this small, so no client sees `LOADING`.
const QUIET_LOAD: Duration = Duration::from_millis(250);
const QUIET_BYTES: u64 = 1 << 20;

/// Serves until `SHUTDOWN`, SIGTERM or SIGINT.
pub fn serve(mut config: Config, users: Users) -> Result<(), StartError> {
    let seed = || getrandom::u64().map_err(StartError::Randomness);
    hash::seed([seed()?, seed()?, seed()?, seed()?]);
    // Blocked before any thread starts, so that only the `wait` below receives them.
    let signals =
        SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGXFSZ]);
    signals.thread_block().map_err(cannot("block signals"))?;
    process::start(&config, process::Mode::Server)?;

    let placement = Placement::new(&config, &Allowance::current(&config)?)?;
    placement.log();
    let shards = placement.shards;
    config.shards = Some(shards as u16);
    sizing::Capacity::current().log(&config);
    descriptors::fit_to_limit(&mut config)?;
    let uses_uring = chooses_uring(config.io_backend)?;
    let binds_heaps = placement.unpinned.is_none() && *seccomp::SURVIVES_MBIND;
    let huge_pages = pages::open_heaps(&config, shards);
    let backend = if uses_uring { "io_uring" } else { "epoll" };

    let (jobs, dispatched) = mpsc::channel();
    let machine = Arc::new(Machine::new(&config, backend, huge_pages, jobs)?);
    // Stopping removes the Unix socket.
    let stop = |_: &StartError| machine.stop();
    let mut rng = fastrand::Rng::with_seed(seed()?);
    let node = config.cluster_enabled.then(|| cluster::load(&config, rng.fork(), &machine));
    let node = node.transpose().inspect_err(stop)?;
    let server = assemble(&config, users, node.as_ref(), &mut rng).inspect_err(stop)?;
    let job = Job { server: &server.state, host: &machine };
    if let Some(node) = node {
        process::take_role(&job.basis().config);
        cluster::start(node, Arc::clone(&server), Arc::clone(&machine)).inspect_err(stop)?;
    }
    jobs::start_dispatcher(dispatched, Arc::clone(&machine)).map_err(cannot("start a thread"))?;
    metrics::start(&config, &server, &machine).inspect_err(stop)?;
    supervisor::write_pidfile(&config);
    let start = if uses_uring { start_cores::<Uring> } else { start_cores::<Epoll> };
    let cores = start(&placement, binds_heaps, &server, &machine);
    let cores = cores.map_err(|error| StartError::Core { backend, error }).inspect_err(stop)?;
    if uses_uring {
        machine.files.start_direct_io();
    }
    let description = format!("{}: {shards} shards, {backend}", machine.addresses());
    let mode = if config.cluster_enabled { "cluster" } else { "standalone" };
    listeners::log_listening(&config, mode, &description);
    listeners::warn_if_unguarded(&config, &job.basis().users);
    load(job);
    machine.start_accepting();
    supervisor::report_listening();

    let mut request: Option<ShutdownRequest> = None;
    while !machine.is_stopping() {
        let (signal, config) = (signals.wait(), &job.basis().config);
        let (signal, options) = match signal {
            Ok(signal @ Signal::SIGTERM) if !machine.is_stopping() => {
                (signal, config.shutdown_on_sigterm)
            }
            Ok(Signal::SIGINT) if request.as_ref().is_some_and(ShutdownRequest::stands) => {
                job.host.abort("interrupted again, so exiting without finishing the shutdown");
                continue;
            }
            Ok(signal @ Signal::SIGINT) => (signal, config.shutdown_on_sigint),
            _ => continue,
        };
        log::warn!("Received {signal}, shutting down...");
        request = Some(lifecycle::request_shutdown(job, options));
    }
    supervisor::report_stopping();
    machine.stop();
    cores.into_iter().for_each(|core| _ = core.join());
    machine.files.unfinished.remove_all();
    config.pidfile.inspect(|pidfile| _ = fs::remove_file(pidfile));
    log::warn!("slotwise is now ready to exit, bye bye...");
    // The kernel takes the memory back at once; freeing every key first could take minutes.
    std::mem::forget(Arc::clone(&server));
    Ok(())
}

/// Starts loading the data, and returns once that has ended or has turned out to take a while.
fn load(job: Job) {
    let (report, loaded) = mpsc::channel();
    // The image's health check looks for a thread of this name.
    job.start("start-up", async move |job| match lifecycle::start_up(job).await {
        Err(failure) => job.host.abort(&failure.to_string()),
        Ok(()) => {
            listeners::log_ready(&job.basis().config);
            supervisor::report_ready();
            _ = report.send(());
        }
    });
    while loaded.recv_timeout(QUIET_LOAD).is_err()
        && job.service::<Persistence>().bytes_to_load() < QUIET_BYTES
        && job.basis().config.key_load_delay <= 0
    {}
}

/// Whether this host allows the rings that a core needs.
pub fn probe_uring() -> io::Result<()> {
    match *seccomp::SURVIVES_URING {
        true => uring::probe(),
        false => Err(io::Error::from_raw_os_error(libc::ENOSYS)),
    }
}

fn chooses_uring(backend: IoBackend) -> Result<bool, StartError> {
    if backend == IoBackend::Epoll {
        return Ok(false);
    }
    match probe_uring() {
        Ok(()) => Ok(true),
        Err(error) if backend == IoBackend::Uring => Err(StartError::UringRefused(error)),
        Err(error) => {
            log::warn!(
                "Using epoll, which is slower, since io_uring is refused ({error}): {URING_ADVICE}"
            );
            Ok(false)
        }
    }
}
