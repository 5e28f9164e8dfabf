//! What other clients do to a connection in the middle of its move to another core.

use std::rc::Rc;
use std::sync::Arc;

use super::stand_in::StandIn;
use super::workload::Mix;
use crate::base::fault::Fault;
use crate::base::{MonoMillis, ShardId};
use crate::control::{Config, Control};
use crate::engine::basis::{Basis, Mode};
use crate::engine::core::{Core, Server};
use crate::engine::keyspace::Recipient;
use crate::engine::router::{Action, Carried};
use crate::engine::session::Peer;
use crate::{commands, services};

const MOVER: Recipient = Recipient { id: 1, core: ShardId(0), token: 0 };
const OLD: usize = 0;
const OTHER: usize = 1;
/// The mover's token on the second core.
const NEW: usize = 2;
const INVALIDATION: &str = ">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\nk\r\n";

/// Two cores, of which the first has the mover and another client.
struct Pair {
    server: Arc<Server>,
    cores: [Core<Rc<StandIn>>; 2],
    /// By token.
    output: [String; 3],
}

impl Pair {
    fn new() -> Self {
        let basis = Basis::new(Control::new(Config::default()), Mode::default());
        let mut rng = fastrand::Rng::with_seed(1);
        let server = services::assemble(commands::table(), basis, (2, 8), &mut rng);
        let (server, machine) = (Arc::new(server.unwrap()), Rc::new(StandIn::default()));
        let mut cores = [0, 1].map(|id| Core::new(ShardId(id), server.clone(), machine.clone()));
        for token in [OLD, OTHER] {
            let peer = Peer { is_local: true, ..Peer::default() };
            cores[0].router.on_accepted(token, peer, MonoMillis(0)).unwrap();
        }
        Self { server, cores, output: Default::default() }
    }

    fn run(&mut self, token: usize, commands: &str) -> String {
        self.cores[usize::from(token == NEW)].router.on_received(token, commands.as_bytes());
        self.output_of(token)
    }

    fn output_of(&mut self, token: usize) -> String {
        for core in (0..2).cycle().take(60) {
            let core = &mut self.cores[core];
            core.turn(&mut |_| true);
            while let Some(action) = core.router.next_action() {
                match action {
                    Action::Send { token, chunk, .. } => {
                        let bytes = chunk.pieces_from(0).flatten();
                        self.output[token].extend(bytes.map(|byte| char::from(*byte)));
                        core.router.on_sent(token, chunk);
                    }
                    Action::Close(token) => self.output[token].push_str("closed"),
                    _ => {}
                }
            }
        }
        std::mem::take(&mut self.output[token])
    }

    fn send_off(&mut self) -> Option<Carried> {
        let router = &mut self.cores[0].router;
        router.prepare_move(MOVER).then(|| router.send_off(OLD, (ShardId(1), NEW)))?
    }

    fn arrive(&mut self, carried: Carried) -> String {
        self.cores[1].router.on_socket_arrived(NEW, carried, MonoMillis(0));
        self.output_of(NEW)
    }
}

#[test]
fn a_connection_takes_its_session_and_its_unread_bytes_along() {
    let mut pair = Pair::new();
    pair.run(OLD, "SELECT 3\r\nSET k v\r\nWATCH w\r\n");
    pair.cores[0].router.on_received(OLD, b"GET k\r\nCLIENT I");
    let carried = pair.send_off().unwrap();
    pair.run(OTHER, "SELECT 3\r\nSET w 1\r\n");
    assert_eq!(pair.arrive(carried), "$1\r\nv\r\n");
    assert_eq!(pair.run(NEW, "D\r\nMULTI\r\nEXEC\r\n"), ":1\r\n+OK\r\n*-1\r\n");
    assert!(pair.run(OTHER, "CLIENT LIST ID 1\r\n").contains(" io-thread=1 "));
}

#[test]
fn a_kill_closes_a_connection_before_or_after_it_is_sent_off() {
    for is_sent_off in [false, true] {
        let mut pair = Pair::new();
        pair.cores[0].router.on_received(OLD, b"SET k v\r\n");
        assert!(pair.cores[0].router.prepare_move(MOVER));
        let carried = is_sent_off.then(|| pair.send_off().unwrap());
        assert_eq!(pair.run(OTHER, "CLIENT KILL ID 1\r\n"), ":1\r\n");
        let output = match carried {
            Some(carried) => pair.arrive(carried),
            None => {
                assert!(pair.send_off().is_none());
                pair.output_of(OLD)
            }
        };
        assert_eq!((&*output, &*pair.run(OTHER, "EXISTS k\r\n")), ("closed", ":0\r\n"));
    }
}

#[test]
fn invalidations_reach_a_connection_that_becomes_their_target_as_it_moves() {
    for is_sent_off in [false, true] {
        let mut pair = Pair::new();
        pair.run(OLD, "HELLO 3\r\n");
        assert!(pair.cores[0].router.prepare_move(MOVER));
        let carried = is_sent_off.then(|| pair.send_off().unwrap());
        pair.run(OTHER, "CLIENT TRACKING ON REDIRECT 1\r\nGET k\r\nSET k v\r\n");
        let output = match carried {
            Some(carried) => pair.arrive(carried),
            None => {
                assert!(pair.send_off().is_none());
                pair.output_of(OLD)
            }
        };
        assert_eq!(output, INVALIDATION);
    }
}

#[test]
fn a_connection_stays_while_anything_has_its_address() {
    for command in
        ["BLPOP k 0", "WAIT 1 0", "SUBSCRIBE c", "MONITOR", "CLIENT TRACKING ON", "MULTI"]
    {
        let mut pair = Pair::new();
        pair.run(OLD, &format!("{command}\r\n"));
        assert!(pair.send_off().is_none(), "{command}");
    }
    let mut pair = Pair::new();
    let info = pair.server.state.clients.get(MOVER.id);
    assert!(pair.send_off().is_none());
    drop(info);
    assert!(pair.send_off().is_some());
}

#[test]
fn moving_a_connection_that_gets_pushes_is_caught() {
    let faults = [(Fault::ListenerMoves, super::WRONG_OUTPUT)];
    super::assert_caught(|seed| super::simulate(Mix::CACHES, seed), &faults);
}
