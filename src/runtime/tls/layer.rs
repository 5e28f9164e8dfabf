//! Stands between a core's driver and its router, which both deal in slots, and encrypts some.
//!
//! A plain slot costs one comparison. The router hands over all of a connection's waiting replies
//! at once, so a pipeline's replies share a record.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{io, mem};

use super::Session;
use crate::base::{Millis, MonoMillis};
use crate::engine::router::{Action, Chunk, Router};
use crate::runtime::driver::{Driver, Events};
use crate::runtime::machine::Machine;

/// How much of a chunk is encrypted at a time, so that a large value is not held twice.
const SEAL_LEN: usize = 256 * 1024;
/// How many connections a core finishes the handshake with only to say why it turns them away.
const REFUSAL_LIMIT: usize = 8;

pub struct Layer {
    machine: Arc<Machine>,
    links: Vec<Option<Box<Link>>>,
    /// Slots that may have something to send, or be done with.
    flagged: Vec<usize>,
    /// Slots with a hello to answer. Each takes a signature, so a turn answers only a few.
    hellos: VecDeque<usize>,
    /// When handshakes must be over, earliest first.
    deadlines: VecDeque<(MonoMillis, usize)>,
    refusals: usize,
}

struct Link {
    session: Session,
    stage: Stage,
    deadline: MonoMillis,
    /// The router does not know of such a connection.
    is_refused: bool,
    /// What the router asked to send, and how much of it has been encrypted.
    plain: Option<(Chunk, usize)>,
    is_awaited: bool,
    is_sending: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    AwaitingHello,
    /// It is in `hellos`.
    Queued,
    Handshaking,
    Open,
    /// The peer will send no more, but may still read.
    InputEnded,
    Failed,
}

/// The router, as a driver sees it.
pub struct Decrypting<'a> {
    layer: &'a mut Layer,
    router: &'a mut Router,
}

impl Layer {
    pub fn new(machine: Arc<Machine>) -> Self {
        let (links, flagged, hellos, deadlines) = Default::default();
        Self { machine, links, flagged, hellos, deadlines, refusals: 0 }
    }

    pub fn has_room_for_refusal(&self) -> bool {
        self.refusals < REFUSAL_LIMIT
    }

    /// A connection with a `refusal` is sent that and closed.
    pub fn open(
        &mut self,
        slot: usize,
        session: Session,
        refusal: Option<&'static str>,
        now: MonoMillis,
    ) {
        let stage = if session.is_handshaking() { Stage::AwaitingHello } else { Stage::Open };
        let deadline = now + Millis(super::HANDSHAKE_TIME.as_millis() as u64);
        self.deadlines.push_back((deadline, slot));
        self.refusals += usize::from(refusal.is_some());
        if slot >= self.links.len() {
            self.links.resize_with(slot + 1, || None);
        }
        self.links[slot] = Some(Box::new(Link {
            session,
            stage,
            deadline,
            is_refused: refusal.is_some(),
            plain: refusal.map(|text| (Chunk::Shared(text.into()), 0)),
            is_awaited: true,
            is_sending: false,
        }));
    }

    #[inline]
    pub fn before<'a>(&'a mut self, router: &'a mut Router) -> Decrypting<'a> {
        Decrypting { layer: self, router }
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        !self.hellos.is_empty()
    }

    /// Carries out all that the router and the sessions want.
    #[inline]
    pub fn carry_out(&mut self, router: &mut Router, driver: &mut impl Driver) {
        loop {
            while let Some(action) = router.next_action() {
                match action {
                    Action::Send { slot, chunk, awaited } if let Some(link) = self.link(slot) => {
                        (link.plain, link.is_awaited) = (Some((chunk, 0)), awaited);
                        self.flush(slot, router, driver);
                    }
                    Action::Close(slot) if self.link(slot).is_some() => self.close(slot, driver),
                    action => driver.act(action),
                }
            }
            let Some(slot) = self.flagged.pop() else { return };
            self.flush(slot, router, driver);
        }
    }

    /// Once in each turn.
    #[inline]
    pub fn tend(&mut self, router: &mut Router) {
        if !self.deadlines.is_empty() || !self.hellos.is_empty() {
            self.tend_handshakes(router);
        }
    }

    fn tend_handshakes(&mut self, router: &mut Router) {
        for _ in 0..router.control().config.max_new_tls_connections_per_cycle {
            let Some(slot) = self.hellos.pop_front() else { break };
            if let Some(link) = self.link(slot).filter(|link| link.stage == Stage::Queued) {
                link.stage = Stage::Handshaking;
                self.receive(slot, &[], router);
                // With nothing to answer, only a part of the hello has come.
                if let Some(link) = self.link(slot)
                    && link.stage == Stage::Handshaking
                    && link.session.outgoing.is_empty()
                {
                    link.stage = Stage::AwaitingHello;
                }
            }
        }
        while let Some(&(deadline, slot)) = self.deadlines.front() {
            // By now the slot may be another connection's.
            if self.link(slot).is_some_and(|link| link.deadline == deadline && link.is_starting()) {
                if router.now() < deadline {
                    return;
                }
                self.fail(slot, &io::Error::other("TLS: the handshake timed out"), router);
            }
            self.deadlines.pop_front();
        }
    }

    #[inline]
    fn link(&mut self, slot: usize) -> Option<&mut Link> {
        self.links.get_mut(slot)?.as_deref_mut()
    }

    fn receive(&mut self, slot: usize, bytes: &[u8], router: &mut Router) {
        let Some(link) = &mut self.links[slot] else { return };
        let is_refused = link.is_refused;
        let received = match link.stage {
            Stage::InputEnded | Stage::Failed => return,
            Stage::AwaitingHello | Stage::Queued => {
                if mem::replace(&mut link.stage, Stage::Queued) != Stage::Queued {
                    self.hellos.push_back(slot);
                }
                link.session.hold(bytes)
            }
            Stage::Handshaking | Stage::Open => link.session.receive(bytes, |plain| {
                if !is_refused {
                    router.on_received(slot, plain);
                }
            }),
        };
        if let Err(error) = received {
            return self.fail(slot, &error, router);
        }
        if link.stage == Stage::Handshaking && !link.session.is_handshaking() {
            link.stage = Stage::Open;
            self.flagged.push(slot);
            if let Some(name) = link.session.peer_name().filter(|_| !is_refused) {
                router.on_certified(slot, &name, &self.machine);
            }
        } else if !link.session.outgoing.is_empty() {
            self.flagged.push(slot);
        }
        if link.session.has_ended() {
            self.end_input(slot, router);
        }
    }

    fn end_input(&mut self, slot: usize, router: &mut Router) {
        let Some(link) = self.link(slot) else { return };
        if link.is_starting() {
            self.fail(slot, &io::Error::other("TLS: it left during the handshake"), router);
        } else if link.stage == Stage::Open {
            link.stage = Stage::InputEnded;
            router.on_input_ended(slot);
        }
    }

    #[cold]
    fn fail(&mut self, slot: usize, error: &io::Error, router: &mut Router) {
        let Some(link) = self.link(slot).filter(|link| link.stage != Stage::Failed) else { return };
        link.stage = Stage::Failed;
        if link.is_refused {
            self.flagged.push(slot);
        } else {
            log::debug!("Closing client {}: {error}", router.peer(slot).address);
            router.on_broken(slot);
        }
    }

    /// Gives the driver the next bytes of a slot, unless it still has some.
    fn flush(&mut self, slot: usize, router: &mut Router, driver: &mut impl Driver) {
        let Some(link) = self.link(slot) else { return };
        if link.stage == Stage::Failed {
            if link.is_refused {
                self.close(slot, driver);
            }
            return;
        } else if link.is_sending {
            return;
        }
        // After a message of the handshake, a reply may be waiting for its turn.
        let mut awaited = true;
        if let (Stage::Open | Stage::InputEnded, Some((chunk, sealed))) =
            (link.stage, &mut link.plain)
        {
            let end = chunk.size().min(*sealed + SEAL_LEN);
            awaited = link.is_awaited || end < chunk.size();
            router.buffers().supply(&mut link.session.outgoing);
            let outcome = chunk.pieces_from(*sealed).try_for_each(|piece| {
                let len = piece.len().min(end - *sealed);
                *sealed += len;
                if len > 0 { link.session.seal(&piece[..len]) } else { Ok(()) }
            });
            if let Err(error) = outcome {
                return self.fail(slot, &error, router);
            }
        }
        if !link.session.outgoing.is_empty() {
            link.is_sending = true;
            let chunk = Chunk::Buffer(mem::take(&mut link.session.outgoing));
            driver.act(Action::Send { slot, chunk, awaited });
        }
    }

    fn on_sent(&mut self, slot: usize, sent: Chunk, router: &mut Router) {
        let Some(link) = &mut self.links[slot] else { return };
        link.is_sending = false;
        if let Chunk::Buffer(buffer) = sent {
            router.buffers().recycle(buffer);
        }
        match link.plain.take_if(|(chunk, sealed)| *sealed == chunk.size()) {
            Some(_) if link.is_refused => link.stage = Stage::Failed,
            Some((chunk, _)) => router.on_sent(slot, chunk),
            None => {}
        }
        if link.plain.is_some() || link.is_refused || !link.session.outgoing.is_empty() {
            self.flagged.push(slot);
        }
    }

    /// An alert or the closing notice goes out only if the socket takes it at once.
    fn close(&mut self, slot: usize, driver: &mut impl Driver) {
        let Some(mut link) = self.links[slot].take() else { return };
        self.refusals -= usize::from(link.is_refused);
        link.session.close();
        if !link.is_sending && !link.session.outgoing.is_empty() {
            _ = driver.socket(slot).send_with_flags(&link.session.outgoing, libc::MSG_DONTWAIT);
        }
        driver.act(Action::Close(slot));
    }
}

impl Link {
    /// Whether its deadline applies.
    fn is_starting(&self) -> bool {
        self.is_refused
            || matches!(self.stage, Stage::AwaitingHello | Stage::Queued | Stage::Handshaking)
    }
}

impl Events for Decrypting<'_> {
    #[inline]
    fn on_received(&mut self, slot: usize, bytes: &[u8]) {
        match self.layer.link(slot) {
            None => self.router.on_received(slot, bytes),
            Some(_) => self.layer.receive(slot, bytes, self.router),
        }
    }

    /// The router asks for direct reads only of plain connections.
    fn room(&mut self, slot: usize) -> (&mut Vec<u8>, usize) {
        self.router.room(slot)
    }

    fn on_appended(&mut self, slot: usize, len: usize) -> bool {
        self.router.on_appended(slot, len)
    }

    fn on_input_ended(&mut self, slot: usize) {
        match self.layer.link(slot) {
            None => self.router.on_input_ended(slot),
            Some(_) => self.layer.end_input(slot, self.router),
        }
    }

    fn on_broken(&mut self, slot: usize) {
        match self.layer.link(slot) {
            None => self.router.on_broken(slot),
            Some(_) => self.layer.fail(slot, &io::ErrorKind::BrokenPipe.into(), self.router),
        }
    }

    #[inline]
    fn on_sent(&mut self, slot: usize, chunk: Chunk) {
        match self.layer.link(slot) {
            None => self.router.on_sent(slot, chunk),
            Some(_) => self.layer.on_sent(slot, chunk, self.router),
        }
    }
}
