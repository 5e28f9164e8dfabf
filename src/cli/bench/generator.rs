//! One thread of a run, with its share of the connections and of the rate.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::errno::Errno;
use nix::sys::epoll::{EpollEvent, EpollFlags};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nix::time::clock_gettime;

use super::cluster::Redirection;
use super::connection::{Connection, Pending};
use super::pool::{Pool, Token};
use super::record::Record;
use super::scanner::Answer;
use super::workload::Workload;
use crate::base::sync::{AtomicBool, Gauge, Ordering};
use crate::cli::Failure;

const TIMER: u64 = u64::MAX;
/// Few enough that a request that falls due is not kept waiting behind many reads.
const EVENTS_PER_TURN: usize = 64;
const READ_LEN: usize = 256 * 1024;
/// How often a thread that hears nothing looks at the clock and at the other threads.
const IDLE_MILLIS: u8 = 100;

/// A request that nodes pass on more often than this counts as an error.
const MOST_HOPS: u8 = 16;

/// What makes the next request due. Times are in nanoseconds since the phase began.
#[derive(Debug, Clone)]
pub(super) enum Pace {
    /// Each of these keys is set once, as fast as replies come.
    Fill(Range<u64>),
    /// A reply frees the way for the next request.
    Closed { end: u64 },
    /// Request `n` of the whole run is due at `n / rate`. This thread has every `stride`th.
    Fixed { end: u64, rate: u64, next: u64, stride: u64 },
}

impl Pace {
    /// When the next request is meant to start, if there is one.
    #[inline]
    fn next_start(&self, now: u64) -> Option<u64> {
        match *self {
            Self::Fill(ref keys) => (!keys.is_empty()).then_some(now),
            Self::Closed { end } => (now < end).then_some(now),
            Self::Fixed { end, rate, next, .. } => {
                let start = next / rate * 1_000_000_000 + next % rate * 1_000_000_000 / rate;
                (start < end).then_some(start)
            }
        }
    }
}

/// What all threads of a phase share.
pub(super) struct Phase<'a> {
    pub(super) workload: &'a Workload,
    pub(super) began: Instant,
    /// Requests that start within this time are not recorded.
    pub(super) warm_up: Duration,
    pub(super) length: Duration,
    pub(super) timeout: Duration,
    pub(super) pipeline: usize,
    pub(super) has_failed: AtomicBool,
}

impl Phase<'_> {
    fn now(&self) -> u64 {
        self.began.elapsed().as_nanos() as u64
    }
}

/// A client has a connection to each node, and its requests in flight are spread over them.
pub(super) struct Generator {
    pool: Pool,
    timer: TimerFd,
    rng: Rng,
    /// A client's index once for each request that it has room for, longest idle first.
    vacancies: VecDeque<u32>,
    in_flight: usize,
    unflushed: Vec<Token>,
    input: Vec<u8>,
    scratch: Vec<u8>,
    /// By kind, replies that share a start and are yet to be recorded.
    counts: Vec<u64>,
}

impl Generator {
    pub(super) fn new(pool: Pool, seed: u64) -> Result<Self, Failure> {
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        // Each expiry is an edge, so the timer need not be read.
        pool.epoll
            .add(&timer, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, TIMER))?;
        Ok(Self {
            pool,
            timer,
            rng: Rng::with_seed(seed),
            vacancies: VecDeque::new(),
            in_flight: 0,
            unflushed: Vec::new(),
            input: vec![0; READ_LEN],
            scratch: Vec::new(),
            counts: Vec::new(),
        })
    }

    /// `progress` follows the count of recorded replies.
    pub(super) fn run(
        &mut self,
        phase: &Phase,
        mut pace: Pace,
        progress: &Gauge,
    ) -> io::Result<Record> {
        let indexes = 0..self.pool.clients;
        self.vacancies = (0..phase.pipeline).flat_map(|_| indexes.clone()).collect();
        self.counts = vec![0; phase.workload.templates.len()];
        let (mut record, cpu_before) = (Record::new(phase.length, self.counts.len()), cpu_time()?);
        std::thread::sleep(phase.began.saturating_duration_since(Instant::now()));
        let mut events = [EpollEvent::empty(); EVENTS_PER_TURN];
        let (timeout, mut alarm) = (phase.timeout.as_nanos() as u64, None);
        while !phase.has_failed.load(Ordering::Relaxed) {
            let now = phase.now();
            self.send_due(phase, &mut pace, now, &mut record)?;
            let next = pace.next_start(now);
            let timeout_from = match pace {
                Pace::Fill(_) => record.last_reply,
                Pace::Closed { end } | Pace::Fixed { end, .. } => end,
            };
            if next.is_none() && self.in_flight == 0 {
                break;
            } else if now > timeout_from + timeout {
                self.give_up(phase, pace, now, &mut record);
                break;
            }
            if let Some(start) = next.filter(|_| next != alarm && !self.vacancies.is_empty()) {
                // A wait of zero would disarm it.
                let wait = Duration::from_nanos(start.saturating_sub(phase.now()).max(1));
                self.timer.set(Expiration::OneShot(wait.into()), TimerSetTimeFlags::empty())?;
                alarm = next;
            }
            let count = match self.pool.epoll.wait(&mut events, IDLE_MILLIS) {
                Err(Errno::EINTR) => 0,
                outcome => outcome?,
            };
            for event in events[..count].iter().filter(|event| event.data() != TIMER) {
                let token = Token::of(event);
                if event.events().contains(EpollFlags::EPOLLOUT) {
                    self.flush(token, phase, &mut record)?;
                }
                if event.events() != EpollFlags::EPOLLOUT {
                    self.receive(token, phase, &mut record)?;
                    // At once, or the server would idle until the other sockets are read.
                    self.send_due(phase, &mut pace, phase.now(), &mut record)?;
                }
            }
            progress.set(record.total.requests);
        }
        record.generator_load = (cpu_time()? - cpu_before).div_duration_f64(phase.began.elapsed());
        Ok(record)
    }

    /// A request that is due and finds no vacancy waits in the pace, and keeps its start.
    fn send_due(
        &mut self,
        phase: &Phase,
        pace: &mut Pace,
        now: u64,
        record: &mut Record,
    ) -> io::Result<()> {
        while let Some(start) = pace.next_start(now).filter(|start| *start <= now)
            && let Some(client) = self.vacancies.pop_front()
        {
            let request = match pace {
                Pace::Fill(keys) => phase.workload.filler(keys.next().expect("a request is due")),
                Pace::Closed { .. } => phase.workload.draw(&mut self.rng),
                Pace::Fixed { next, stride, .. } => {
                    *next += *stride;
                    phase.workload.draw(&mut self.rng)
                }
            };
            let node = match self.pool.nodes.is_cluster() {
                true => self.pool.nodes.owner(phase.workload.slot(request, &mut self.scratch)),
                false => 0,
            };
            let pending = Pending { request, start, hops: 0, asks: false };
            self.queue(Token { node: node as u32, client }, pending, phase.workload);
            self.in_flight += 1;
        }
        for at in 0..self.unflushed.len() {
            self.flush(self.unflushed[at], phase, record)?;
        }
        self.unflushed.clear();
        Ok(())
    }

    #[inline]
    fn queue(&mut self, token: Token, pending: Pending, workload: &Workload) {
        let connection = self.pool.get(token).expect("requests go only to nodes that are up");
        if !connection.has_output() {
            self.unflushed.push(token);
        }
        connection.queue(pending, workload, &mut self.scratch);
    }

    fn flush(&mut self, token: Token, phase: &Phase, record: &mut Record) -> io::Result<()> {
        let Some(connection) = self.pool.get(token) else { return Ok(()) };
        if let Err(error) = connection.flush(&phase.workload.framed_value) {
            return self.lose(token.node, error, phase, record);
        }
        if connection.is_blocked != connection.has_output() {
            connection.is_blocked = connection.has_output();
            self.pool.renew_interest(token)?;
        }
        Ok(())
    }

    fn receive(&mut self, token: Token, phase: &Phase, record: &mut Record) -> io::Result<()> {
        let is_cluster = self.pool.nodes.is_cluster();
        let Some(Connection { socket, pending, scanner, .. }) = self.pool.get(token) else {
            return Ok(());
        };
        let len = match socket.read(&mut self.input) {
            Ok(len @ 1..) => len,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            outcome => {
                let closed = || io::Error::other("the server closed a connection");
                return self.lose(token.node, outcome.err().unwrap_or_else(closed), phase, record);
            }
        };
        let (now, warm_up, workload) =
            (phase.now(), phase.warm_up.as_nanos() as u64, phase.workload);
        let replies = |answered: usize| {
            let replies = |it: &Pending| workload.template(it.request).replies + u8::from(it.asks);
            pending.get(answered).map_or(1, replies).into()
        };
        // The requests of a pipeline often share a start, and are then recorded together.
        let (mut answered, mut shared_start, mut redirected) = (0, None, Vec::new());
        scanner.scan(&self.input[..len], replies, |answer| {
            answered += 1;
            let Some(pending) = pending.get(answered - 1) else { return };
            if let Answer::Error(text) = &answer
                && is_cluster
                && pending.hops < MOST_HOPS
                && let Some(redirection) = Redirection::parse(text)
            {
                return redirected.push((*pending, redirection));
            }
            let Some(start) = pending.start.checked_sub(warm_up) else { return };
            if let Some(earlier) = shared_start.replace(start).filter(|it| *it != start) {
                record.add_replies(earlier, now - warm_up, &mut self.counts);
            }
            let kind = usize::from(pending.request.kind);
            self.counts[kind] += 1;
            match answer {
                Answer::Null => record.add_miss(kind),
                Answer::Zero if workload.templates[kind].zero_is_miss => record.add_miss(kind),
                Answer::Error(text) => record.add_error(kind, &text),
                Answer::Value | Answer::Zero => {}
            }
        })?;
        if answered > pending.len() {
            return Err(io::Error::other("the server replied to a request that was not sent"));
        }
        pending.drain(..answered);
        self.vacate(token.client, answered - redirected.len());
        if let Some(start) = shared_start {
            record.add_replies(start, now - warm_up, &mut self.counts);
        }
        for (pending, redirection) in redirected {
            match self.pool.follow(&redirection, token.node) {
                Ok(node) => {
                    record.redirections += u64::from(pending.start >= warm_up);
                    let next =
                        Pending { hops: pending.hops + 1, asks: redirection.asks, ..pending };
                    self.queue(Token { node, ..token }, next, workload);
                }
                Err(cause) => self.fail(token.client, pending, &cause.to_string(), phase, record),
            }
        }
        Ok(())
    }

    #[inline]
    fn vacate(&mut self, client: u32, requests: usize) {
        self.in_flight -= requests;
        self.vacancies.extend(std::iter::repeat_n(client, requests));
    }

    /// The run goes on while it has another node, so that it can show a failover.
    #[cold]
    fn lose(
        &mut self,
        node: u32,
        error: io::Error,
        phase: &Phase,
        record: &mut Record,
    ) -> io::Result<()> {
        let cause = format!("{}: {error}", self.pool.nodes.all[node as usize]);
        for (connection, client) in self.pool.abandon(node).ok_or(error)?.into_iter().zip(0..) {
            for pending in connection.pending {
                self.fail(client, pending, &cause, phase, record);
            }
        }
        Ok(())
    }

    /// Counts a request that cannot be answered as an error.
    fn fail(
        &mut self,
        client: u32,
        pending: Pending,
        cause: &str,
        phase: &Phase,
        record: &mut Record,
    ) {
        self.vacate(client, 1);
        let (kind, warm_up) = (usize::from(pending.request.kind), phase.warm_up.as_nanos() as u64);
        if let Some(start) = pending.start.checked_sub(warm_up) {
            self.counts[kind] = 1;
            record.add_replies(start, phase.now() - warm_up, &mut self.counts);
            record.add_error(kind, cause.as_bytes());
        }
    }

    fn give_up(&self, phase: &Phase, mut pace: Pace, now: u64, record: &mut Record) {
        let warm_up = phase.warm_up.as_nanos() as u64;
        let mut add = |start: u64, count| {
            record.add_unanswered(start.saturating_sub(warm_up), now - warm_up, count);
        };
        self.pool.connections().flat_map(|one| &one.pending).for_each(|it| add(it.start, 1));
        while let Some(start) = pace.next_start(now)
            && let Pace::Fixed { end, rate, next, stride } = &mut pace
        {
            // A millisecond's requests at a time, since there may be billions.
            let count = (*rate / *stride * (*end - start).min(1_000_000) / 1_000_000_000).max(1);
            *next += count * *stride;
            add(start, count);
        }
    }
}

fn cpu_time() -> io::Result<Duration> {
    Ok(clock_gettime(nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID)?.into())
}
