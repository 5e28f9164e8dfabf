//! `slotwise bench`: a load generator for any RESP server.

#![expect(clippy::disallowed_methods, reason = "it measures real time")]

mod connection;
mod generator;
mod load;
mod options;
mod record;
mod scanner;
mod workload;

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use clap::ArgMatches;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;

use self::generator::{Generator, Pace, Phase};
use self::load::{Load, SCRIPT};
use self::options::Options;
use self::record::Record;
use self::workload::Workload;
use super::remote::Remote;
use super::report::{self, Moment, Run};
use super::{Failure, Subcommand, logger, print};
use crate::base::sync::{Gauge, Ordering};
use crate::protocol::resp::client::Reply;

pub(super) const SUBCOMMAND: Subcommand = Subcommand { define: options::define, run };

/// About how many bytes a fill keeps in flight.
const FILL_WINDOW: usize = 1 << 20;
const REDRAW: Duration = Duration::from_millis(200);
const BAR_WIDTH: usize = 30;
/// Above this share of a CPU, the generator's own queueing shows in the figures.
const SATURATED: f64 = 0.9;

fn run(matches: &ArgMatches) -> Result<(), Failure> {
    let (remote, options) = (Remote::from_flags(matches)?, Options::from_flags(matches)?);
    // Before the run, which may be long.
    options.report.as_deref().map(report::make_directory).transpose()?;
    let (workload, keys) = (Workload::new(&options), options.keys);
    let lost = |error| format!("{remote}: {error}");
    if options.load == Load::Script
        && let Reply::Error(text) =
            remote.connect()?.call(&["SCRIPT", "LOAD", SCRIPT]).map_err(lost)?
    {
        return Err(format!("{remote} refused the script: {text}").into());
    }
    let mut generators = connect(&remote, &options)?;
    if options.fills {
        let record = fill(&mut generators, &workload, &options).map_err(lost)?;
        if let Some(error) = record.first_error {
            return Err(format!("{remote} refused {} keys: {error}", record.errors).into());
        } else if record.requests < keys {
            return Err(format!("{remote} stopped answering after {} keys", record.requests).into());
        }
    }
    let record = measure(&mut generators, &workload, &options).map_err(lost)?;
    conclude(&record, &remote, &options)
}

fn connect(remote: &Remote, options: &Options) -> Result<Vec<Generator>, Failure> {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let needed = (options.connections + 2 * options.threads + 8) as u64;
    if needed > most_files {
        return Err(format!("too few open files are allowed; run ulimit -n {needed}").into());
    }
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let mut seeds = fastrand::Rng::with_seed(options.seed);
    let generator = |thread| {
        let share = (thread..options.connections).step_by(options.threads);
        let sockets = share.map(|_| remote.connect()).collect::<Result<_, _>>()?;
        Ok(Generator::new(sockets, seeds.u64(..))?)
    };
    (0..options.threads).map(generator).collect()
}

fn fill(all: &mut [Generator], workload: &Workload, options: &Options) -> io::Result<Record> {
    let request_len = workload.value.len() + 32;
    let phase = Phase {
        warm_up: Duration::ZERO,
        pipeline: (FILL_WINDOW / options.connections / request_len).max(1),
        replies_per_request: 1,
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
    let replies_per_request = workload.load.replies_per_request();
    Phase { workload, began, warm_up, length, timeout, pipeline, replies_per_request, has_failed }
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
        let mut total = Ok(Record::new(phase.length));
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

fn conclude(record: &Record, remote: &Remote, options: &Options) -> Result<(), Failure> {
    let Record { requests, errors, misses, unanswered, generator_load, .. } = *record;
    let seconds = Duration::from_nanos(record.last_reply).max(options.length).as_secs_f64();
    let ops_per_second = requests as f64 / seconds;
    let mut notes = vec![
        format!("{remote}. {}", options.describe()),
        format!(
            "{requests} requests in {seconds:.2} s: {ops_per_second:.0} per second, {errors} \
             errors, {misses} misses"
        ),
    ];
    notes.extend(record.first_error.iter().map(|text| format!("The first error: {text}")));
    if unanswered > 0 {
        notes.push(format!(
            "{unanswered} requests had no reply {:?} after the end, and count with their wait so far",
            options.timeout
        ));
    }
    if generator_load > SATURATED {
        notes.push("A thread of the generator had no time to spare; try more --threads".into());
    }
    let run = Run {
        name: options.name.clone().unwrap_or(remote.to_string()),
        distribution: record.distribution(),
        ops_per_second: Some(ops_per_second),
        timeline: record.timeline(),
    };
    let runs = std::slice::from_ref(&run);
    let lines: String = notes.iter().map(|note| format!("{}\n", logger::one_line(note))).collect();
    print(&format!("{lines}\n{}", report::table("RUN", runs)))?;

    let Some(directory) = &options.report else { return Ok(()) };
    let fields = [
        ("name", json!(options.name)),
        ("server", json!(remote.to_string())),
        ("load", json!(options.describe())),
        ("seconds", json!(seconds)),
        ("requests", json!(requests)),
        ("errors", json!(errors)),
        ("misses", json!(misses)),
        ("unanswered", json!(unanswered)),
        ("ops_per_second", json!(ops_per_second)),
        ("generator_load", json!(generator_load)),
        ("timeline", run.timeline.iter().map(Moment::to_json).collect()),
    ];
    let mut summary = run.distribution.figures();
    summary.extend(fields.map(|(name, value)| (name.into(), value)));
    let page = report::page(&format!("Latency of {}", run.name), &notes, &[("", "Run", runs)]);
    report::save(directory, &run.distribution, summary, &page)
}
