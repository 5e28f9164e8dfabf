//! A whole server, with its jobs, its disk and its connections, that moves a little at a time.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};

use fastrand::Rng;

use super::disk::SimulatedDisk;
use super::network::End;
use super::solo::{State, state_of};
use super::stand_in::StandIn;
use super::workload::encode;
use crate::base::{Clock, ShardId, UnixMillis};
use crate::control::{Config, Control};
use crate::engine::basis::{Basis, Mode};
use crate::engine::context::Job;
use crate::engine::core::{Core, Server};
use crate::engine::router::Action;
use crate::engine::session::Peer;
use crate::services::lifecycle;
use crate::{commands, services};

const MOVE_LIMIT: usize = 100_000;

pub(super) struct Instance {
    pub server: Arc<Server>,
    pub machine: Rc<StandIn>,
    cores: Vec<Core<Rc<StandIn>>>,
    jobs: Vec<Pin<Box<dyn Future<Output = ()>>>>,
    /// By token, each with its core.
    sockets: Vec<Option<(usize, End)>>,
    rng: Rng,
}

impl Instance {
    /// Returns once it has loaded its data, or has given up.
    pub(super) fn start(
        config: Config,
        disk: SimulatedDisk,
        now: UnixMillis,
        mut rng: Rng,
    ) -> Self {
        let shards = rng.usize(1..=4);
        let basis = Basis::new(
            Control::new(Config { dir: "/".into(), ..config }),
            Mode { is_loading: true, ..Mode::default() },
        );
        let server =
            Arc::new(services::assemble(commands::table(), basis, (shards, 4), &mut rng).unwrap());
        let machine = Rc::new(StandIn { wall_time: now.into(), disk, ..StandIn::default() });
        let core = |id| Core::new(id, Arc::clone(&server), Rc::clone(&machine));
        let cores = ShardId::all(shards).map(core).collect();
        Job { server: &server.state, host: &machine }.start("start-up", async |job| {
            lifecycle::start_up(job)
                .await
                .unwrap_or_else(|failure| job.host.abort(&failure.to_string()));
        });
        let mut this = Self { server, machine, cores, jobs: Vec::new(), sockets: Vec::new(), rng };
        this.run_until(|it| {
            !it.server.state.basis.current().mode.is_loading || !it.machine.is_running()
        });
        this
    }

    pub(super) fn run_until(&mut self, mut is_done: impl FnMut(&Self) -> bool) {
        for _ in 0..MOVE_LIMIT {
            if is_done(self) {
                return;
            }
            self.make_move();
            self.machine.pass(u64::from(self.rng.u8(..4) == 0));
        }
        panic!("the server is stuck");
    }

    /// A turn of one core, or a poll of one job.
    pub(super) fn make_move(&mut self) {
        for work in self.machine.spawned.take() {
            let machine = Rc::clone(&self.machine);
            self.jobs.push(Box::pin(async move { work(&machine).await }));
        }
        for (end, uplink) in self.machine.uplinks.take() {
            let now = self.machine.mono_millis();
            self.cores[0].router.on_linked(self.sockets.len(), Peer::default(), uplink, now);
            self.sockets.push(Some((0, end)));
        }
        let chosen = self.rng.usize(..self.cores.len() + self.jobs.len());
        match chosen.checked_sub(self.cores.len()) {
            _ if !self.machine.is_running() => {}
            None => self.turn(chosen),
            Some(job) => {
                if self.jobs[job].as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready()
                {
                    drop(self.jobs.swap_remove(job));
                }
            }
        }
    }

    /// Lets the cores do all that they can without a job, as behind a disk that does not answer.
    pub(super) fn move_only_cores(&mut self) {
        (0..50 * self.cores.len()).for_each(|turn| self.turn(turn % self.cores.len()));
    }

    fn turn(&mut self, index: usize) {
        let core = &mut self.cores[index];
        for (token, socket) in self.sockets.iter().enumerate() {
            match socket.as_ref().filter(|(owner, _)| *owner == index).map(|(_, end)| end.read()) {
                Some(None) => core.router.on_input_ended(token),
                Some(Some(bytes)) if !bytes.is_empty() => core.router.on_received(token, &bytes),
                _ => {}
            }
        }
        core.step_budget = self.rng.usize(1..=4);
        core.turn(&mut |_| true);
        while let Some(action) = core.router.next_action().filter(|_| self.machine.is_running()) {
            match action {
                Action::Send { token, chunk, .. } => {
                    self.sockets[token].iter().for_each(|(_, end)| {
                        chunk.pieces_from(0).for_each(|piece| end.write(piece))
                    });
                    core.router.on_sent(token, chunk);
                }
                Action::Close(token) => {
                    self.sockets[token].take().iter().for_each(|(_, end)| end.close())
                }
                Action::PauseReading(_) | Action::ResumeReading(_) | Action::ReadDirectly(..) => {}
            }
        }
    }

    /// `end` is the server's, and `host` is where the connection comes from.
    pub(super) fn accept(&mut self, end: End, host: &str) {
        let core = self.rng.usize(..self.cores.len());
        let peer = Peer { is_local: true, address: format!("{host}:1"), ..Peer::default() };
        self.cores[core]
            .router
            .on_accepted(self.sockets.len(), peer, self.machine.mono_millis())
            .unwrap();
        self.sockets.push(Some((core, end)));
    }

    pub(super) fn connect(&mut self) -> Client {
        let end = End::default();
        self.accept(end.opposite(), "client");
        Client { end, received: Vec::new() }
    }

    /// The first line of the reply. It is empty if the server stops or hangs up instead.
    pub(super) fn call(&mut self, command: &str) -> String {
        let (mut client, mut reply) = (self.connect(), None);
        client.send(command);
        self.run_until(|it| {
            reply = client.next_line();
            reply.is_some() || !it.machine.is_running() || client.end.incoming.borrow().is_closed
        });
        client.end.close();
        reply.unwrap_or_default()
    }

    pub(super) fn state(&self) -> State {
        state_of(&self.server)
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.jobs.clear();
        self.sockets.iter().flatten().for_each(|(_, end)| end.close());
        self.machine.uplinks.take().iter().for_each(|(end, _)| end.close());
    }
}

/// A connection with no delay.
pub(super) struct Client {
    end: End,
    received: Vec<u8>,
}

impl Client {
    pub(super) fn send(&self, command: &str) {
        self.end.outgoing.borrow_mut().arrived.extend(encode(command));
    }

    pub(super) fn next_line(&mut self) -> Option<String> {
        self.received.extend(self.end.incoming.borrow_mut().in_transit.drain(..));
        let end = memchr::memchr(b'\n', &self.received)?;
        Some(String::from_utf8_lossy(self.received.drain(..=end).as_slice()).trim_end().into())
    }
}
