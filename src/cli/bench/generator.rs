//! One thread of a run, with its share of the connections and of the rate.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nix::time::clock_gettime;

use super::cluster::{Nodes, Redirection};
use super::connection::{Connection, Pending};
use super::record::Record;
use super::scanner::Answer;
use super::workload::Workload;
use crate::base::sync::{AtomicBool, Gauge, Ordering};
use crate::cli::Failure;
use crate::protocol::resp::client::Reply;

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
    clients: usize,
    nodes: Nodes,
    /// A script that each node must have.
    script: Option<&'static str>,
    /// By node, and then by client.
    connections: Vec<Connection>,
    epoll: Epoll,
    timer: TimerFd,
    rng: Rng,
    /// A client's index once for each request that it has room for, longest idle first.
    vacancies: VecDeque<u32>,
    in_flight: usize,
    unflushed: Vec<u32>,
    input: Vec<u8>,
    scratch: Vec<u8>,
    answers: Vec<Answer>,
    /// By kind, replies that share a start and are yet to be recorded.
    counts: Vec<u64>,
}

impl Generator {
    pub(super) fn new(
        clients: usize,
        nodes: Nodes,
        script: Option<&'static str>,
        seed: u64,
    ) -> Result<Self, Failure> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        // Each expiry is an edge, so the timer need not be read.
        epoll.add(&timer, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, TIMER))?;
        let mut generator = Self {
            clients,
            nodes,
            script,
            connections: Vec::new(),
            epoll,
            timer,
            rng: Rng::with_seed(seed),
            vacancies: VecDeque::new(),
            in_flight: 0,
            unflushed: Vec::new(),
            input: vec![0; READ_LEN],
            scratch: Vec::new(),
            answers: Vec::new(),
            counts: Vec::new(),
        };
        generator.connect().map(|()| generator)
    }

    /// Connects every client to the nodes that are new.
    fn connect(&mut self) -> Result<(), Failure> {
        for index in self.connections.len()..self.nodes.all.len() * self.clients {
            let node = &self.nodes.all[index / self.clients];
            let mut stream = node.connect()?;
            if let Some(script) = self.script.filter(|_| index % self.clients == 0)
                && let Reply::Error(text) = stream.call(&["SCRIPT", "LOAD", script])?
            {
                return Err(format!("{node} refused the script: {text}").into());
            }
            stream.socket().set_nonblocking(true)?;
            self.epoll.add(stream.socket(), EpollEvent::new(EpollFlags::EPOLLIN, index as u64))?;
            self.connections.push(Connection::new(stream));
        }
        Ok(())
    }

    /// `progress` follows the count of recorded replies.
    pub(super) fn run(
        &mut self,
        phase: &Phase,
        mut pace: Pace,
        progress: &Gauge,
    ) -> io::Result<Record> {
        let indexes = 0..self.clients as u32;
        self.vacancies = (0..phase.pipeline).flat_map(|_| indexes.clone()).collect();
        self.counts = vec![0; phase.workload.templates.len()];
        let (mut record, cpu_before) = (Record::new(phase.length, self.counts.len()), cpu_time()?);
        std::thread::sleep(phase.began.saturating_duration_since(Instant::now()));
        let mut events = [EpollEvent::empty(); EVENTS_PER_TURN];
        let (timeout, mut alarm) = (phase.timeout.as_nanos() as u64, None);
        while !phase.has_failed.load(Ordering::Relaxed) {
            let now = phase.now();
            self.send_due(phase, &mut pace, now)?;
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
            let count = match self.epoll.wait(&mut events, IDLE_MILLIS) {
                Err(Errno::EINTR) => 0,
                outcome => outcome?,
            };
            for event in events[..count].iter().filter(|event| event.data() != TIMER) {
                let index = event.data() as u32;
                if event.events().contains(EpollFlags::EPOLLOUT) {
                    self.flush(index, phase.workload)?;
                }
                if event.events() != EpollFlags::EPOLLOUT {
                    self.receive(index, phase, &mut record)?;
                    // At once, or the server would idle until the other sockets are read.
                    self.send_due(phase, &mut pace, phase.now())?;
                }
            }
            progress.set(record.total.requests);
        }
        record.generator_load = (cpu_time()? - cpu_before).div_duration_f64(phase.began.elapsed());
        Ok(record)
    }

    /// A request that is due and finds no vacancy waits in the pace, and keeps its start.
    fn send_due(&mut self, phase: &Phase, pace: &mut Pace, now: u64) -> io::Result<()> {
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
            let node = match self.nodes.is_cluster() {
                true => self.nodes.owner(phase.workload.slot(request, &mut self.scratch)),
                false => 0,
            };
            let pending = Pending { request, start, hops: 0, asks: false };
            self.queue(node, client, pending, phase.workload);
            self.in_flight += 1;
        }
        for at in 0..self.unflushed.len() {
            self.flush(self.unflushed[at], phase.workload)?;
        }
        self.unflushed.clear();
        Ok(())
    }

    #[inline]
    fn queue(&mut self, node: usize, client: u32, pending: Pending, workload: &Workload) {
        let index = node * self.clients + client as usize;
        let connection = &mut self.connections[index];
        if !connection.has_output() {
            self.unflushed.push(index as u32);
        }
        connection.queue(pending, workload, &mut self.scratch);
    }

    fn flush(&mut self, index: u32, workload: &Workload) -> io::Result<()> {
        let connection = &mut self.connections[index as usize];
        connection.flush(&workload.framed_value)?;
        if connection.is_blocked != connection.has_output() {
            connection.is_blocked = connection.has_output();
            let mut interest = EpollFlags::EPOLLIN;
            interest.set(EpollFlags::EPOLLOUT, connection.is_blocked);
            self.epoll
                .modify(connection.socket.socket(), &mut EpollEvent::new(interest, index.into()))?;
        }
        Ok(())
    }

    fn receive(&mut self, index: u32, phase: &Phase, record: &mut Record) -> io::Result<()> {
        let Connection { socket, pending, scanner, .. } = &mut self.connections[index as usize];
        let len = match socket.read(&mut self.input) {
            Ok(0) => return Err(io::Error::other("the server closed a connection")),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            outcome => outcome?,
        };
        let (now, warm_up, workload) =
            (phase.now(), phase.warm_up.as_nanos() as u64, phase.workload);
        let replies = |answered: usize| {
            let replies = |it: &Pending| workload.template(it.request).replies + u8::from(it.asks);
            pending.get(answered).map_or(1, replies).into()
        };
        let mut answers = std::mem::take(&mut self.answers);
        scanner.scan(&self.input[..len], replies, |answer| answers.push(answer))?;
        if answers.len() > pending.len() {
            return Err(io::Error::other("the server replied to a request that was not sent"));
        }
        let (node, client) = (index as usize / self.clients, index % self.clients as u32);
        // The requests of a pipeline often share a start, and are then recorded together.
        let mut shared_start = None;
        for answer in answers.drain(..) {
            let pending =
                self.connections[index as usize].pending.pop_front().expect("it was sent");
            let start = pending.start.checked_sub(warm_up);
            if let Answer::Error(text) = &answer
                && let Some(Redirection { node, asks }) = self.redirection(text, node, pending)?
            {
                record.redirections += u64::from(start.is_some());
                self.queue(
                    node,
                    client,
                    Pending { hops: pending.hops + 1, asks, ..pending },
                    workload,
                );
                continue;
            }
            self.in_flight -= 1;
            self.vacancies.push_back(client);
            let Some(start) = start else { continue };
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
        }
        if let Some(start) = shared_start {
            record.add_replies(start, now - warm_up, &mut self.counts);
        }
        self.answers = answers;
        Ok(())
    }

    #[cold]
    fn redirection(
        &mut self,
        error: &[u8],
        from: usize,
        pending: Pending,
    ) -> io::Result<Option<Redirection>> {
        let outcome = self.nodes.follow(error, from).and_then(|next| self.connect().map(|()| next));
        let next = outcome.map_err(|failure| io::Error::other(failure.to_string()))?;
        Ok(next.filter(|_| pending.hops < MOST_HOPS))
    }

    fn give_up(&self, phase: &Phase, mut pace: Pace, now: u64, record: &mut Record) {
        let warm_up = phase.warm_up.as_nanos() as u64;
        let mut add = |start: u64, count| {
            record.add_unanswered(start.saturating_sub(warm_up), now - warm_up, count);
        };
        self.connections.iter().flat_map(|one| &one.pending).for_each(|it| add(it.start, 1));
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
