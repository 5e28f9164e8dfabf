//! `metrics-port`: `/metrics` and the health pages, on a thread that waits for no core and no client.

mod http;
mod sampler;
mod sentinel;
mod server;
mod subject;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use socket2::Socket;

use self::http::{LONGEST_REQUEST, Request, Target};
use self::sampler::Sampler;
pub(super) use self::sentinel::Publisher;
use self::server::ServerSubject;
use self::subject::Subject;
use super::error::{StartError, cannot};
use super::listeners::Listeners;
use super::machine::Machine;
use super::network::{Handler, Network};
use crate::control::Config;
use crate::engine::core::Server;
use crate::services::telemetry::metrics::Verdict;

/// Past this the oldest is closed, so that idle connections cannot keep a probe out.
pub(super) const MAX_CONNECTIONS: usize = 16;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);
/// After this long, a scrape gets the figures of an earlier one.
const WAIT_FOR_SHARDS: Duration = Duration::from_millis(500);
const RETRY_PERIOD: Duration = Duration::from_millis(2);
const IDLE_PERIOD: Duration = Duration::from_millis(500);

enum Stage {
    Reading(Vec<u8>),
    /// For a sample that is no older than the request.
    Waiting(Request, Instant),
    Answered,
}

#[derive(Default)]
struct Connections {
    /// Oldest first, each with the time that it was accepted.
    open: BTreeMap<u64, (Instant, Stage)>,
    accepted: u64,
}

/// Does nothing unless `metrics-port` is set.
pub(super) fn start(
    config: &Config,
    server: &Arc<Server>,
    machine: &Arc<Machine>,
) -> Result<(), StartError> {
    spawn(config, machine, ServerSubject::new(Arc::clone(server), Arc::clone(machine)))
}

/// As [`start`]. The sentinel must report each of its turns to the result.
pub(super) fn start_for_sentinel(
    config: &Config,
    machine: &Arc<Machine>,
) -> Result<Publisher, StartError> {
    let (publisher, subject) = sentinel::pair(config);
    spawn(config, machine, subject).map(|()| publisher)
}

fn spawn(config: &Config, machine: &Arc<Machine>, subject: impl Subject) -> Result<(), StartError> {
    if config.metrics_port == 0 {
        return Ok(());
    }
    let mut network = Network::new(Arc::clone(machine)).map_err(StartError::Metrics)?;
    let (port, bind) = (config.metrics_port, config.bind.clone());
    listen(port, &bind, &mut network).map_err(StartError::Metrics)?;
    let work = move || serve(network, port, bind, subject);
    let thread = thread::Builder::new().name("metrics".into()).spawn(work);
    thread.map(drop).map_err(cannot("start a thread"))
}

fn listen(port: u16, bind: &[String], network: &mut Network) -> io::Result<()> {
    // The old sockets may have the addresses that the new ones need.
    network.listen_on(Vec::new())?;
    let own = Config { port, bind: bind.to_vec(), ..Config::default() };
    let mut listeners = Listeners::default();
    let opened = listeners.open_tcp(&own, 1).map_err(io::Error::other)?;
    network.listen_on(opened.into_iter().map(|(_, listener)| listener).collect())?;
    log::info!("Serving /metrics and /health on {}", listeners.describe());
    Ok(())
}

fn serve(mut network: Network, port: u16, mut bind: Vec<String>, mut subject: impl Subject) {
    let (mut connections, mut sampler) = (Connections::default(), Sampler::new());
    let mut timeout = IDLE_PERIOD;
    loop {
        let (ready, accepted) = (network.wait(timeout), connections.accepted);
        let wanted = subject.bind();
        if wanted != bind {
            bind = wanted;
            _ = listen(port, &bind, &mut network)
                .inspect_err(|error| log::warn!("metrics-port: {error}"));
        }
        network.report(ready, &mut connections);
        // After the requests have been read, so that the verdict is no older than they are.
        let verdict = subject.examine();
        connections.answer(&mut network, &mut sampler, &subject, verdict);
        let is_waiting = connections.open.values().any(|it| matches!(it.1, Stage::Waiting(..)));
        timeout = match is_waiting || network.has_backlog() {
            _ if connections.accepted > accepted => Duration::ZERO,
            true => RETRY_PERIOD,
            false => IDLE_PERIOD,
        };
    }
}

impl Connections {
    /// Sends the responses that are ready, and closes connections that are too many or too old.
    fn answer<S: Subject>(
        &mut self,
        network: &mut Network,
        sampler: &mut Sampler<S>,
        subject: &S,
        verdict: Verdict,
    ) {
        for id in Vec::from_iter(self.open.keys().copied()) {
            let is_excess = self.open.len() > MAX_CONNECTIONS;
            let Some((began, stage)) = self.open.get_mut(&id) else { continue };
            if is_excess || began.elapsed() >= CONNECTION_LIFETIME {
                network.close(id);
                self.open.remove(&id);
            } else if let Stage::Waiting(request, since) = *stage {
                let (status, body) = match request.target {
                    Target::Refused(status) => {
                        (status, "Try GET /metrics, /health or /health/live\n".into())
                    }
                    Target::Readiness => judge(verdict.not_ready, "ready"),
                    Target::Liveness => judge(verdict.not_alive, "alive"),
                    _ if sampler.catch_up(since, subject) || since.elapsed() > WAIT_FOR_SHARDS => {
                        ("200 OK", sampler.page(subject, verdict))
                    }
                    _ => continue,
                };
                *stage = Stage::Answered;
                network.send_last(id, &request.respond(status, &body), self);
            }
        }
    }
}

fn judge(trouble: Option<&str>, otherwise: &str) -> (&'static str, String) {
    let status = if trouble.is_some() { "503 Service Unavailable" } else { "200 OK" };
    (status, format!("{}\n", trouble.unwrap_or(otherwise)))
}

impl Handler for Connections {
    /// In a burst, each request is then read before newer connections can push its own out.
    const ACCEPTS: usize = 1;

    fn on_accepted(&mut self, _: &Socket) -> Result<u64, &'static str> {
        self.accepted += 1;
        self.open.insert(self.accepted, (Instant::now(), Stage::Reading(Vec::new())));
        Ok(self.accepted)
    }

    fn on_received(&mut self, id: u64, bytes: &[u8]) {
        let Some((_, stage)) = self.open.get_mut(&id) else { return };
        if let Stage::Reading(input) = stage {
            input.extend(bytes.iter().take(LONGEST_REQUEST - input.len()));
            if let Some(request) = Request::parse(input) {
                *stage = Stage::Waiting(request, Instant::now());
            }
        }
    }

    fn on_input_ended(&mut self, id: u64) -> io::Result<()> {
        match self.open.get(&id) {
            Some((_, Stage::Reading(_))) => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    fn on_closed(&mut self, id: u64) {
        self.open.remove(&id);
    }
}
