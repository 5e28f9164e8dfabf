//! Producers and blocked consumers, with timeouts and hang-ups racing the pushes.
//!
//! A hang-up has no place in the log, so these runs are not compared with one shard. They must keep
//! the promises of blocking commands instead.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;

use super::history::{Client, History};
use super::world::{Scenario, World};
use crate::base::sync::{Ordering, lock};
use crate::base::{ShardMap, hash};
use crate::engine::keyspace::Waiter;
use crate::storage::types::{List, Value};

const KEYS: [&str; 4] = ["a", "b", "c", "d"];
const TEMPLATES: &[&str] = &[
    "RPUSH K V",
    "RPUSH K V",
    "EVAL return~redis.call('RPUSH',KEYS[1],ARGV[1]) 1 K V",
    "EVAL return~redis.call('RPUSH',ARGV[1],ARGV[2]) 0 K V",
    "LPOP K",
    "BLPOP K T",
    "BLPOP K K T",
    "BLPOP K K K T",
    "BLMOVE K K LEFT RIGHT T",
    "PING",
    "CONFIG SET lfu-log-factor V",
    "CLIENT PAUSE 3 WRITE",
];

/// A key's elements and its waiters.
#[derive(Default)]
struct KeyView {
    elements: Vec<String>,
    waiters: Vec<Arc<Waiter>>,
}

#[derive(Default)]
pub(super) struct Queues {
    /// It makes each value and each blocking command unique.
    serial: usize,
    view: BTreeMap<&'static str, KeyView>,
    /// Clients that hung up at a moment when an element may have been on its way to them.
    may_be_lost: usize,
    /// See [`World::pause`].
    pause: Option<u64>,
}

impl Scenario for Queues {
    const HANGS_UP: bool = true;

    fn command(&mut self, rng: &mut Rng) -> String {
        self.serial += 1;
        let words = TEMPLATES[rng.usize(..TEMPLATES.len())].split(' ');
        let fill = |word: &str| match word {
            "K" => KEYS[rng.usize(..KEYS.len())].into(),
            "V" => self.serial.to_string(),
            "T" if rng.u8(..30) == 0 => format!("0e{}", self.serial),
            "T" => format!("0.00{}{:04}", rng.u8(..9), self.serial),
            _ => word.into(),
        };
        words.map(fill).collect::<Vec<String>>().join(" ")
    }

    fn after_move(&mut self, world: &World) {
        let before =
            std::mem::replace(&mut self.view, KEYS.map(|key| (key, look(world, key))).into());
        let was_paused = std::mem::replace(&mut self.pause, world.pause());
        for (key, was) in before {
            let is_same = was.elements == self.view[key].elements;
            assert!(
                is_same || was_paused.is_none() || was_paused != self.pause,
                "data changed in a pause"
            );
            let KeyView { elements, waiters } = &self.view[key];
            let is_served = elements.is_empty() || !waiters.iter().any(|waiter| is_wanted(waiter));
            assert!(is_served, "a waiter on {key} sleeps on");
        }
    }

    fn before_hang_up(&mut self, client: usize) {
        let mut waiters = self.view.values().flat_map(|view| &view.waiters);
        let is_queued = waiters.any(|waiter| waiter.caller.recipient.token as usize == client);
        self.may_be_lost += usize::from(!is_queued);
    }

    fn at_rest(&mut self, world: &World) {
        for view in self.view.values() {
            assert!(
                view.waiters.iter().all(|waiter| is_wanted(waiter)),
                "a waiter was never removed"
            );
        }
        let queued: BTreeSet<_> =
            self.view.values().flat_map(|view| &view.waiters).map(|w| text(w)).collect();
        for client in world.clients.iter().filter(|client| !client.has_hung_up) {
            if let Some((command, _)) = client.sent.get(replies(client).len()) {
                assert!(queued.contains(command), "{command} is stranded");
            }
        }
    }
}

impl Queues {
    pub(super) fn check(self, history: &History) {
        let mut pushed = BTreeSet::new();
        let mut found: Vec<_> = self.view.into_values().flat_map(|view| view.elements).collect();
        for client in &history.clients {
            let replies = replies(client);
            assert!(replies.len() <= client.sent.len(), "a reply too many");
            for ((command, _), reply) in client.sent.iter().zip(replies) {
                let words: Vec<&str> = command.split(' ').collect();
                match (words[0], reply.as_slice()) {
                    ("RPUSH" | "EVAL", [len]) if len.starts_with(':') => {
                        _ = pushed.insert(words[words.len() - 1].to_owned())
                    }
                    ("LPOP", ["$-1"]) | ("PING", ["+PONG"]) | ("CONFIG" | "CLIENT", ["+OK"]) => {}
                    ("LPOP", [_, value]) => found.push((*value).into()),
                    ("BLPOP" | "BLMOVE", ["*-1"]) | ("BLMOVE", [_, _]) => {}
                    ("BLPOP", ["*2", _, key, _, value]) if words.contains(key) => {
                        found.push((*value).into())
                    }
                    _ => panic!("{command} was answered with {reply:?}"),
                }
            }
        }
        found.iter().for_each(|value| assert!(pushed.remove(value), "{value} was found twice"));
        assert!(pushed.len() <= self.may_be_lost, "{pushed:?} are lost");
    }
}

fn look(world: &World, key: &str) -> KeyView {
    let (key, shards) = (key.as_bytes(), &world.server.shards);
    let shard = &mut *lock(&shards[ShardMap::new(shards.len()).shard_of(key).index()].shard);
    let waiters = shard.observers.waiters.waiting_on(0, key).cloned().collect();
    let keys = &shard.database(0).keys;
    let list = keys.find(hash::of(key), key).map(|position| List::view(keys.at(position)));
    let mut elements = Vec::new();
    if let Some(list) = list {
        list.for_each(|one| elements.push(one.to_vec().escape_ascii().to_string()));
    }
    KeyView { elements, waiters }
}

fn is_wanted(waiter: &Waiter) -> bool {
    !waiter.abandoned.load(Ordering::Relaxed)
}

fn text(waiter: &Waiter) -> String {
    waiter.command.args().map(|word| word.escape_ascii().to_string()).collect::<Vec<_>>().join(" ")
}

/// The lines of each reply that a client has had.
fn replies(client: &Client) -> Vec<Vec<&str>> {
    let mut lines = str::from_utf8(&client.received).unwrap().lines();
    let reply = || {
        let first = lines.next()?;
        let more = match first {
            "*2" => 4,
            _ => usize::from(first.starts_with('$') && first != "$-1"),
        };
        Some([first].into_iter().chain(lines.by_ref().take(more)).collect())
    };
    std::iter::from_fn(reply).collect()
}
