//! `metrics-port`: `/metrics` and `/health`, on a thread that waits for no core and no client.

mod http;
mod sampler;

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use socket2::Socket;

use self::http::{LONGEST_REQUEST, Request, Target};
use self::sampler::Sampler;
use super::listeners::{Listener, Listeners};
use super::machine::Machine;
use crate::control::Config;
use crate::engine::context::Job;
use crate::engine::core::Server;
use crate::services::telemetry::metrics;

/// One more closes the oldest, so that idle connections cannot keep a probe out.
pub(super) const MOST_VISITS: usize = 16;
const LONGEST_VISIT: Duration = Duration::from_secs(10);
/// After this long, a scrape gets the figures of an earlier one.
const WAIT_FOR_SHARDS: Duration = Duration::from_millis(500);
const WAITING_MILLIS: u16 = 2;
const IDLE_MILLIS: u16 = 500;

struct Visit {
    socket: Socket,
    began: Instant,
    stage: Stage,
}

enum Stage {
    Reading(Vec<u8>),
    /// For a sample that is no older than the request.
    Waiting(Request, Instant),
    Writing(Vec<u8>, usize),
    /// Closing with unread input would reset the connection, and could lose the response.
    Draining,
}

/// The sockets, and the `bind` that they follow.
struct Doors {
    listeners: Listeners,
    sockets: Vec<Arc<Listener>>,
    bind: Vec<String>,
}

impl Doors {
    fn open(&mut self, config: &Config) -> Result<(), String> {
        (self.sockets, self.bind) = (Vec::new(), config.bind.clone());
        let own = Config {
            port: config.metrics_port,
            bind: config.bind.clone(),
            shards: Some(1),
            ..Config::default()
        };
        let opened = self.listeners.open_tcp(&own, 1).map_err(|e| format!("metrics-port: {e}"))?;
        for (_, listener) in opened {
            listener.socket.set_nonblocking(true).map_err(|e| format!("metrics-port: {e}"))?;
            self.sockets.push(listener);
        }
        log::info!("Serving /metrics and /health on {}", self.listeners.describe());
        Ok(())
    }
}

/// Does nothing unless `metrics-port` is set.
pub(super) fn start(
    config: &Config,
    server: &Arc<Server>,
    machine: &Arc<Machine>,
) -> Result<(), String> {
    if config.metrics_port == 0 {
        return Ok(());
    }
    let mut doors = Doors { listeners: Listeners::default(), sockets: vec![], bind: vec![] };
    doors.open(config)?;
    let (server, machine) = (Arc::clone(server), Arc::clone(machine));
    let work = move || serve(doors, Job { server: &server.state, host: &machine });
    let thread = thread::Builder::new().name("metrics".into()).spawn(work);
    thread.map(drop).map_err(|error| format!("cannot start a thread: {error}"))
}

fn serve(mut doors: Doors, job: Job) {
    let (mut visits, mut sampler) = (VecDeque::<Visit>::new(), Sampler::default());
    loop {
        wait(&doors, &visits);
        let config = &job.control().config;
        if config.bind != doors.bind {
            _ = doors.open(config).inspect_err(|failure| log::warn!("{failure}"));
        }
        for listener in &doors.sockets {
            match listener.socket.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) {
                Ok((socket, _)) => {
                    visits.drain(..visits.len().saturating_sub(MOST_VISITS - 1));
                    let stage = Stage::Reading(Vec::new());
                    visits.push_back(Visit { socket, began: Instant::now(), stage });
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // The listener stays readable while, for one, there are no descriptors.
                Err(_) => thread::sleep(Duration::from_millis(10)),
            }
        }
        visits.retain_mut(|visit| {
            visit.advance(&mut sampler, job).kind() == ErrorKind::WouldBlock
                && visit.began.elapsed() < LONGEST_VISIT
        });
    }
}

fn wait(doors: &Doors, visits: &VecDeque<Visit>) {
    let (mut watched, mut millis) = (Vec::new(), IDLE_MILLIS);
    watched
        .extend(doors.sockets.iter().map(|it| PollFd::new(it.socket.as_fd(), PollFlags::POLLIN)));
    for Visit { socket, stage, .. } in visits {
        match stage {
            Stage::Waiting(..) => millis = WAITING_MILLIS,
            Stage::Writing(..) => watched.push(PollFd::new(socket.as_fd(), PollFlags::POLLOUT)),
            _ => watched.push(PollFd::new(socket.as_fd(), PollFlags::POLLIN)),
        }
    }
    // Whatever woke it, every socket is tried.
    _ = poll(&mut watched, millis);
}

impl Visit {
    /// Goes as far as it can. Anything but `WouldBlock` ends the visit.
    fn advance(&mut self, sampler: &mut Sampler, job: Job) -> io::Error {
        loop {
            if let Err(error) = self.step(sampler, job) {
                return error;
            }
        }
    }

    fn step(&mut self, sampler: &mut Sampler, job: Job) -> io::Result<()> {
        let mut buffer = [0; LONGEST_REQUEST];
        let read = |buffer: &mut [u8]| match (&self.socket).read(buffer)? {
            0 => Err(io::Error::from(ErrorKind::UnexpectedEof)),
            len => Ok(len),
        };
        match &mut self.stage {
            Stage::Reading(input) => {
                let len = read(&mut buffer[input.len()..])?;
                input.extend(&buffer[..len]);
                if let Some(request) = Request::parse(input) {
                    self.stage = Stage::Waiting(request, Instant::now());
                }
            }
            Stage::Waiting(request, since) => {
                let (status, body) = match request.target {
                    Target::Refused(status) => (status, "Try GET /metrics or /health\n".into()),
                    Target::Health => match metrics::trouble(job) {
                        None => ("200 OK", "ready\n".into()),
                        Some(cause) => ("503 Service Unavailable", format!("{cause}\n")),
                    },
                    _ if sampler.catch_up(*since, job) || since.elapsed() > WAIT_FOR_SHARDS => {
                        ("200 OK", sampler.page(job))
                    }
                    _ => return Err(ErrorKind::WouldBlock.into()),
                };
                self.stage = Stage::Writing(request.respond(status, &body), 0);
            }
            Stage::Writing(output, sent) => {
                *sent += self.socket.send(&output[*sent..])?;
                if *sent == output.len() {
                    self.socket.shutdown(Shutdown::Write)?;
                    self.stage = Stage::Draining;
                }
            }
            // One read a turn, so that a client that never stops cannot keep the thread.
            Stage::Draining => return read(&mut buffer).and(Err(ErrorKind::WouldBlock.into())),
        }
        Ok(())
    }
}
