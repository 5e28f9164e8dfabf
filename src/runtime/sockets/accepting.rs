//! Accepting connections, each for the least loaded core.
//!
//! Every core watches every listener, and the kernel wakes one of them for each connection. So
//! there is no thread in between, and no core that accepting depends on.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use socket2::{SockAddr, Socket};

use super::Sockets;
use crate::base::{Clock, Millis};
use crate::engine::router::{Carried, Router};
use crate::engine::session::Peer;
use crate::runtime::driver::Driver;
use crate::runtime::listeners::{Listener, Transport};
use crate::runtime::machine::Handoff;
use crate::runtime::peers::{describe_accepted, keep_alive};
use crate::runtime::tls;

/// How many connections one listener may add in a turn.
const ACCEPTS: usize = 64;
/// How long a listener is paused after a failed accept, such as for want of file descriptors.
const ACCEPT_PAUSE: Millis = Millis(100);

impl<D: Driver> Sockets<D> {
    pub(super) fn listen(&mut self, listener: Arc<Listener>) {
        match self.driver.listen(self.listeners.vacant_key(), &listener.socket) {
            Ok(()) => _ = self.listeners.insert(listener),
            Err(error) => self.on_accept_failed(listener, &error),
        }
    }

    pub(super) fn on_listener_ready(&mut self, key: usize, router: &mut Router) {
        match self.accept_from(key, router) {
            Ok(()) => self.driver.keep_listening(key, &self.listeners[key].socket),
            Err(error) => {
                let listener = self.listeners.remove(key);
                self.driver.stop_listening(&listener.socket);
                self.on_accept_failed(listener, &error);
            }
        }
    }

    /// A ring is told of a connection even while its core is stuck. That connection would wait
    /// until the next one woke another core.
    pub(super) fn accept_for_stuck_cores(&mut self, router: &mut Router) {
        if self.other_cores().any(|core| self.is_stuck(core, router.now())) {
            for key in Vec::from_iter(self.listeners.iter().map(|(key, _)| key)) {
                // A lasting failure is dealt with when the driver reports the listener.
                _ = self.accept_from(key, router);
            }
        }
    }

    fn accept_from(&mut self, key: usize, router: &mut Router) -> io::Result<()> {
        for _ in 0..ACCEPTS {
            let Listener { socket, transport } = &*self.listeners[key];
            match socket.accept() {
                Ok((socket, from)) => _ = self.admit(socket, &from, *transport, router),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn on_accept_failed(&mut self, listener: Arc<Listener>, error: &io::Error) {
        // That is how a listener fails once it has been shut.
        if error.kind() != ErrorKind::InvalidInput {
            log::warn!("Cannot accept a connection: {error}");
            self.paused.push((listener, self.machine.mono_millis() + ACCEPT_PAUSE));
        }
    }

    /// The connection has its id, and counts against `maxclients`, before it reaches its core.
    fn admit(
        &mut self,
        socket: Socket,
        from: &SockAddr,
        transport: Transport,
        router: &mut Router,
    ) -> io::Result<()> {
        let uses_tls = transport == Transport::Tls;
        let peer = Peer { uses_tls, ..describe_accepted(&socket, from)? };
        let session = uses_tls.then(|| self.machine.tls()?.accept(tls::Peers::Clients));
        let (session, now) = (session.transpose()?.map(Box::new), self.machine.mono_millis());
        let is_stuck = |core| self.is_stuck(core, now);
        let token = self.machine.loads.token_on_least_loaded(self.id, is_stuck);
        if let Err(refusal) = router.on_accepted_for((token.core, token.index), peer, now) {
            self.refuse(socket, session, refusal);
            return Ok(());
        }
        if !from.is_unix() {
            keep_alive(&socket, &router.basis().config);
        }
        match token.core {
            core if core == self.id => self.open(token, socket, session),
            core => {
                let handoff = Handoff::Connection(token, socket, session, Carried::default());
                self.machine.hand_off(core, handoff);
            }
        }
        Ok(())
    }

    fn refuse(&mut self, socket: Socket, session: Option<Box<tls::Session>>, text: &'static str) {
        match session {
            None => _ = socket.send_with_flags(text.as_bytes(), libc::MSG_DONTWAIT),
            Some(session) if self.tls.has_room_for_refusal() => {
                let token = self.machine.loads.token_on(self.id);
                self.tls.open(token.index, *session, Some(text), self.machine.mono_millis());
                self.driver.open(token, socket);
            }
            Some(_) => {}
        }
    }
}
