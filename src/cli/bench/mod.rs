//! `slotwise bench`: a load generator for any RESP server.

#![expect(clippy::disallowed_methods, reason = "it measures real time")]

mod cluster;
mod conclusion;
mod connection;
mod generator;
mod load;
mod options;
mod pool;
mod record;
mod scanner;
mod template;
mod workload;

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use clap::ArgMatches;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use self::cluster::Nodes;
use self::generator::{Generator, Pace, Phase};
use self::load::{Load, SCRIPT};
use self::options::Options;
use self::pool::Pool;
use self::record::{Record, Tally};
use self::workload::Workload;
use super::remote::Remote;
use super::report::{self, Origin};
use super::{Failure, Subcommand};
use crate::base::sync::{Gauge, Ordering};

pub(super) const SUBCOMMAND: Subcommand = Subcommand { define: options::define, run };

/// About how many bytes a fill keeps in flight.
const FILL_WINDOW: usize = 1 << 20;
const REDRAW: Duration = Duration::from_millis(200);
const BAR_WIDTH: usize = 30;

fn run(matches: &ArgMatches) -> Result<(), Failure> {
    let (remote, options) = (Remote::from_flags(matches)?, Options::from_flags(matches)?);
    let (workload, name) = (Workload::new(&options)?, remote.to_string());
    // Before the run, which may be long.
    options.report.as_deref().map(report::make_directory).transpose()?;
    let nodes = if options.is_cluster { Nodes::discover(&remote)? } else { Nodes::single(remote) };
    let origin = origin(&name, &nodes)?;
    let mut generators = connect(&nodes, &options)?;
    let lost = |error| format!("{name}: {error}");
    if options.fills {
        let record = fill(&mut generators, &workload, &options).map_err(lost)?;
        let Tally { requests, errors, .. } = record.total;
        if let Some(error) = record.first_error {
            return Err(format!("{name} refused {errors} keys: {error}").into());
        } else if requests < options.keys {
            return Err(format!("{name} stopped answering after {requests} keys").into());
        }
    }
    let record = measure(&mut generators, &workload, &options).map_err(lost)?;
    conclusion::conclude(&record, &workload, &origin, &options)
}

fn origin(name: &str, nodes: &Nodes) -> Result<Origin, Failure> {
    let mut versions = BTreeSet::new();
    for node in &nodes.all {
        // On a connection of its own, since some proxies hang up at `INFO`.
        versions.extend(node.connect()?.server_info().version);
    }
    let mut version = versions.into_iter().reduce(|all, next| all + " and " + &next);
    if nodes.is_cluster() {
        version = version.map(|version| format!("{version} on {} primaries", nodes.all.len()));
    }
    Ok(Origin { server: Some(name.into()), server_version: version, ..Origin::here() })
}

fn connect(nodes: &Nodes, options: &Options) -> Result<Vec<Generator>, Failure> {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let needed = (options.connections * nodes.all.len() + 2 * options.threads + 8) as u64;
    if needed > most_files {
        return Err(format!("too few open files are allowed; run ulimit -n {needed}").into());
    }
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let mut seeds = fastrand::Rng::with_seed(options.seed);
    let script = (options.load == Load::Script).then_some(SCRIPT);
    let generator = |thread| {
        let clients = (thread..options.connections).step_by(options.threads).len();
        Generator::new(Pool::new(clients as u32, nodes.clone(), script)?, seeds.u64(..))
    };
    (0..options.threads).map(generator).collect()
}

fn fill(all: &mut [Generator], workload: &Workload, options: &Options) -> io::Result<Record> {
    let request_len = workload.framed_value.len() + 32;
    let phase = Phase {
        warm_up: Duration::ZERO,
        pipeline: (FILL_WINDOW / options.connections / request_len).max(1),
        ..phase(workload, options)
    };
    let boundary = |thread| workload.keys * thread / options.threads as u64;
    let pace = |thread| Pace::Fill(boundary(thread)..boundary(thread + 1));
    drive(all, &phase, pace, |done| ("filling", done as f64 / workload.keys as f64))
}

fn measure(all: &mut [Generator], workload: &Workload, options: &Options) -> io::Result<Record> {
    let (phase, whole) = (phase(workload, options), options.warm_up + options.length);
    let (end, stride) = (whole.as_nanos() as u64, options.threads as u64);
    let pace = |next| match options.rate {
        Some(rate) => Pace::Fixed { end, rate, next, stride },
        None => Pace::Closed { end },
    };
    drive(all, &phase, pace, |_| {
        let elapsed = phase.began.elapsed();
        let stage = if elapsed < options.warm_up { "warming up" } else { "measuring" };
        (stage, elapsed.div_duration_f64(whole))
    })
}

fn phase<'a>(workload: &'a Workload, options: &Options) -> Phase<'a> {
    /// For the threads to start in, so that their first requests are not late.
    const LEAD: Duration = Duration::from_millis(20);
    let Options { warm_up, length, timeout, pipeline, .. } = *options;
    let (began, has_failed) = (Instant::now() + LEAD, false.into());
    Phase { workload, began, warm_up, length, timeout, pipeline, has_failed }
}

/// Runs a phase on every generator. `status` turns a count of replies into a stage and a share.
fn drive(
    generators: &mut [Generator],
    phase: &Phase,
    pace: impl Fn(u64) -> Pace,
    status: impl Fn(u64) -> (&'static str, f64),
) -> io::Result<Record> {
    #[derive(Default)]
    #[repr(align(128))]
    struct Progress(Gauge);

    let progress: Vec<_> = generators.iter().map(|_| Progress::default()).collect();
    let (report, outcomes) = mpsc::channel();
    thread::scope(|scope| {
        let fail = |_: &io::Error| phase.has_failed.store(true, Ordering::Relaxed);
        for ((generator, progress), thread) in generators.iter_mut().zip(&progress).zip(0..) {
            let (report, pace) = (report.clone(), pace(thread));
            let work =
                move || _ = report.send(generator.run(phase, pace, &progress.0).inspect_err(fail));
            thread::Builder::new().spawn_scoped(scope, work).inspect_err(fail)?;
        }
        drop(report);
        let mut total = Ok(Record::new(phase.length, phase.workload.templates.len()));
        loop {
            match outcomes.recv_timeout(REDRAW) {
                Ok(outcome) => total = total.and_then(|total| Ok(total.merge(outcome?))),
                Err(RecvTimeoutError::Timeout) => {
                    let done = progress.iter().map(|thread| thread.0.get()).sum();
                    let (stage, share) = status(done);
                    let bar = "#".repeat((share.min(1.0) * BAR_WIDTH as f64) as usize);
                    show(&format!("{stage} [{bar:BAR_WIDTH$}] {done} requests"));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    show("");
                    return total;
                }
            }
        }
    })
}

/// Replaces the line of progress, on a terminal.
fn show(line: &str) {
    if io::stderr().is_terminal() {
        _ = write!(io::stderr(), "\r{line}\x1b[K");
    }
}
