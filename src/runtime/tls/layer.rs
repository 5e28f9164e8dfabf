//! Stands between a core's driver and its router, which both deal in tokens, and encrypts the
//! connections that use TLS.
//!
//! A plain connection costs one comparison. The router hands over all of a connection's waiting
//! replies at once, so a pipeline's replies share a record.

use std::collections::VecDeque;
use std::{io, mem};

use super::Session;
use crate::base::{Clock, Millis, MonoMillis};
use crate::engine::router::{Action, Chunk, Router};
use crate::runtime::driver::{Driver, Events};

/// How much of a chunk is encrypted at a time, so that a large value is not held twice.
const ENCRYPT_LEN: usize = 256 * 1024;
/// How many refused connections a core keeps, to tell each the reason after its handshake.
const REFUSAL_LIMIT: usize = 8;

pub struct Layer {
    clock: Box<dyn Clock>,
    streams: Vec<Option<Box<Stream>>>,
    /// Connections that may have something to send, or be ready to close.
    to_flush: Vec<usize>,
    /// Connections with a hello to answer. Each takes a signature, so a turn answers only a few.
    hellos: VecDeque<usize>,
    /// When handshakes must be over, earliest first.
    deadlines: VecDeque<(MonoMillis, usize)>,
    refusals: usize,
}

struct Stream {
    session: Session,
    stage: Stage,
    deadline: MonoMillis,
    /// The router never hears of a refused connection.
    is_refused: bool,
    /// What the router asked to send, and how much of it has been encrypted.
    plain: Option<(Chunk, usize)>,
    is_awaited: bool,
    is_sending: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    AwaitingHello,
    /// The token is in `hellos`.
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
    pub fn new(clock: impl Clock + 'static) -> Self {
        let (streams, to_flush, hellos, deadlines) = Default::default();
        Self { clock: Box::new(clock), streams, to_flush, hellos, deadlines, refusals: 0 }
    }

    pub fn has_room_for_refusal(&self) -> bool {
        self.refusals < REFUSAL_LIMIT
    }

    /// A connection with a `refusal` is sent that and closed.
    pub fn open(
        &mut self,
        token: usize,
        session: Session,
        refusal: Option<&'static str>,
        now: MonoMillis,
    ) {
        let stage = if session.is_handshaking() { Stage::AwaitingHello } else { Stage::Open };
        let deadline = now + Millis(super::HANDSHAKE_TIME.as_millis() as u64);
        self.deadlines.push_back((deadline, token));
        self.refusals += usize::from(refusal.is_some());
        if token >= self.streams.len() {
            self.streams.resize_with(token + 1, || None);
        }
        self.streams[token] = Some(Box::new(Stream {
            session,
            stage,
            deadline,
            is_refused: refusal.is_some(),
            plain: refusal.map(|text| (Chunk::Shared(text.into()), 0)),
            is_awaited: true,
            is_sending: false,
        }));
    }

    /// Whether a connection has no handshake and no send under way.
    pub fn is_quiet(&mut self, token: usize) -> bool {
        self.stream(token).is_none_or(|stream| {
            stream.stage == Stage::Open && !stream.is_sending && stream.session.outgoing.is_empty()
        })
    }

    /// The session of a quiet connection, with any part of a record that it has received.
    pub fn take(&mut self, token: usize) -> Option<Session> {
        self.streams.get_mut(token)?.take().map(|stream| stream.session)
    }

    #[inline]
    pub fn events_for<'a>(&'a mut self, router: &'a mut Router) -> Decrypting<'a> {
        Decrypting { layer: self, router }
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        !self.hellos.is_empty()
    }

    /// Carries out all that the router and the sessions want.
    #[inline]
    pub fn run_actions(&mut self, router: &mut Router, driver: &mut impl Driver) {
        loop {
            if let Some((token, bytes)) = router.next_plain_send() {
                let send = Action::Send { token, chunk: Chunk::Buffer(bytes), awaited: false };
                self.act(send, router, driver);
            } else if let Some(action) = router.next_action() {
                self.act(action, router, driver);
            } else if let Some(token) = self.to_flush.pop() {
                self.flush(token, router, driver);
            } else {
                return;
            }
        }
    }

    #[inline(always)]
    fn act(&mut self, action: Action, router: &mut Router, driver: &mut impl Driver) {
        match action {
            Action::Send { token, chunk, awaited } if let Some(stream) = self.stream(token) => {
                (stream.plain, stream.is_awaited) = (Some((chunk, 0)), awaited);
                self.flush(token, router, driver);
            }
            Action::Close(token) if self.stream(token).is_some() => self.close(token, driver),
            action => driver.act(action),
        }
    }

    /// Once in each turn.
    #[inline]
    pub fn check_handshakes(&mut self, router: &mut Router) {
        if !self.deadlines.is_empty() || !self.hellos.is_empty() {
            self.advance_handshakes(router);
        }
    }

    fn advance_handshakes(&mut self, router: &mut Router) {
        for _ in 0..router.basis().config.max_new_tls_connections_per_cycle {
            let Some(token) = self.hellos.pop_front() else { break };
            if let Some(stream) = self.stream(token).filter(|it| it.stage == Stage::Queued) {
                stream.stage = Stage::Handshaking;
                self.receive(token, &[], router);
                // With nothing to answer, only a part of the hello has come.
                if let Some(stream) = self.stream(token)
                    && stream.stage == Stage::Handshaking
                    && stream.session.outgoing.is_empty()
                {
                    stream.stage = Stage::AwaitingHello;
                }
            }
        }
        while let Some(&(deadline, token)) = self.deadlines.front() {
            // By now the token may be another connection's.
            let stream = self.stream(token).filter(|stream| stream.deadline == deadline);
            if stream.is_some_and(|stream| stream.is_starting()) {
                if router.now() < deadline {
                    return;
                }
                self.fail(token, &io::Error::other("TLS: the handshake timed out"), router);
            }
            self.deadlines.pop_front();
        }
    }

    #[inline]
    fn stream(&mut self, token: usize) -> Option<&mut Stream> {
        self.streams.get_mut(token)?.as_deref_mut()
    }

    fn receive(&mut self, token: usize, bytes: &[u8], router: &mut Router) {
        let Some(stream) = &mut self.streams[token] else { return };
        let is_refused = stream.is_refused;
        let received = match stream.stage {
            Stage::InputEnded | Stage::Failed => return,
            Stage::AwaitingHello | Stage::Queued => {
                if mem::replace(&mut stream.stage, Stage::Queued) != Stage::Queued {
                    self.hellos.push_back(token);
                }
                stream.session.hold(bytes)
            }
            Stage::Handshaking | Stage::Open => stream.session.receive(bytes, |plain| {
                if !is_refused {
                    router.on_received(token, plain);
                }
            }),
        };
        if let Err(error) = received {
            return self.fail(token, &error, router);
        }
        if stream.stage == Stage::Handshaking && !stream.session.is_handshaking() {
            stream.stage = Stage::Open;
            self.to_flush.push(token);
            if let Some(name) = stream.session.peer_name().filter(|_| !is_refused) {
                router.on_certified(token, &name, &*self.clock);
            }
        } else if !stream.session.outgoing.is_empty() {
            self.to_flush.push(token);
        }
        if stream.session.has_ended() {
            self.end_input(token, router);
        }
    }

    fn end_input(&mut self, token: usize, router: &mut Router) {
        let Some(stream) = self.stream(token) else { return };
        if stream.is_starting() {
            self.fail(token, &io::Error::other("TLS: it left during the handshake"), router);
        } else if stream.stage == Stage::Open {
            stream.stage = Stage::InputEnded;
            router.on_input_ended(token);
        }
    }

    #[cold]
    fn fail(&mut self, token: usize, error: &io::Error, router: &mut Router) {
        let Some(stream) = self.stream(token).filter(|it| it.stage != Stage::Failed) else {
            return;
        };
        stream.stage = Stage::Failed;
        if stream.is_refused {
            self.to_flush.push(token);
        } else {
            log::debug!("Closing client {}: {error}", router.peer(token).address);
            router.on_broken(token);
        }
    }

    /// Gives the driver the next bytes of a connection, unless a send is still under way.
    fn flush(&mut self, token: usize, router: &mut Router, driver: &mut impl Driver) {
        let Some(stream) = self.stream(token) else { return };
        if stream.stage == Stage::Failed {
            if stream.is_refused {
                self.close(token, driver);
            }
            return;
        } else if stream.is_sending {
            return;
        }
        // After a message of the handshake, a reply may be waiting for its turn.
        let mut awaited = true;
        let is_open = matches!(stream.stage, Stage::Open | Stage::InputEnded);
        if is_open && let Some((chunk, encrypted)) = &mut stream.plain {
            let end = chunk.size().min(*encrypted + ENCRYPT_LEN);
            awaited = stream.is_awaited || end < chunk.size();
            router.buffers().supply(&mut stream.session.outgoing);
            let outcome = chunk.pieces_from(*encrypted).try_for_each(|piece| {
                let len = piece.len().min(end - *encrypted);
                *encrypted += len;
                if len > 0 { stream.session.encrypt(&piece[..len]) } else { Ok(()) }
            });
            if let Err(error) = outcome {
                return self.fail(token, &error, router);
            }
        }
        if !stream.session.outgoing.is_empty() {
            stream.is_sending = true;
            let chunk = Chunk::Buffer(mem::take(&mut stream.session.outgoing));
            driver.act(Action::Send { token, chunk, awaited });
        }
    }

    fn on_sent(&mut self, token: usize, sent: Chunk, router: &mut Router) {
        let Some(stream) = &mut self.streams[token] else { return };
        stream.is_sending = false;
        if let Chunk::Buffer(buffer) = sent {
            router.buffers().recycle(buffer);
        }
        match stream.plain.take_if(|(chunk, encrypted)| *encrypted == chunk.size()) {
            Some(_) if stream.is_refused => stream.stage = Stage::Failed,
            Some((chunk, _)) => router.on_sent(token, chunk),
            None => {}
        }
        if stream.plain.is_some() || stream.is_refused || !stream.session.outgoing.is_empty() {
            self.to_flush.push(token);
        }
    }

    /// An alert or the closing notice goes out only if the socket takes it at once.
    fn close(&mut self, token: usize, driver: &mut impl Driver) {
        let Some(mut stream) = self.streams[token].take() else { return };
        self.refusals -= usize::from(stream.is_refused);
        stream.session.close();
        if !stream.is_sending && !stream.session.outgoing.is_empty() {
            _ = driver.socket(token).send_with_flags(&stream.session.outgoing, libc::MSG_DONTWAIT);
        }
        driver.act(Action::Close(token));
    }
}

impl Stream {
    /// Whether the handshake deadline applies.
    fn is_starting(&self) -> bool {
        self.is_refused
            || matches!(self.stage, Stage::AwaitingHello | Stage::Queued | Stage::Handshaking)
    }
}

impl Events for Decrypting<'_> {
    #[inline]
    fn on_received(&mut self, token: usize, bytes: &[u8]) {
        match self.layer.stream(token) {
            None => self.router.on_received(token, bytes),
            Some(_) => self.layer.receive(token, bytes, self.router),
        }
    }

    /// The router asks for direct reads only of plain connections.
    fn room(&mut self, token: usize) -> (&mut Vec<u8>, usize) {
        self.router.room(token)
    }

    fn on_appended(&mut self, token: usize, len: usize) -> bool {
        self.router.on_appended(token, len)
    }

    fn on_input_ended(&mut self, token: usize) {
        match self.layer.stream(token) {
            None => self.router.on_input_ended(token),
            Some(_) => self.layer.end_input(token, self.router),
        }
    }

    fn on_broken(&mut self, token: usize) {
        match self.layer.stream(token) {
            None => self.router.on_broken(token),
            Some(_) => self.layer.fail(token, &io::ErrorKind::BrokenPipe.into(), self.router),
        }
    }

    #[inline(always)]
    fn on_sent(&mut self, token: usize, chunk: Chunk) {
        match self.layer.stream(token) {
            None => self.router.on_sent(token, chunk),
            Some(_) => self.layer.on_sent(token, chunk, self.router),
        }
    }
}
