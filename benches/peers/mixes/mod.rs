//! What applications send: `cargo bench --bench peers -- mixes [FILTER]`.

mod clients;
mod requests;

use self::clients::Clients;
use self::requests::{Draw, SCRIPTS};
pub use self::requests::{MIXES, Mix};
use super::dialogues::Client;
use super::{Server, compare};

/// So that commands cross shards, as on a real host. They share the server's one CPU.
pub const SHARDS: &str = "4";
const FILLING: (usize, usize) = (10, 50);

/// `start` gives slotwise with the first flags and the peers, all with the second.
pub fn run(filter: &str, start: impl Fn(&[&str], &[&str]) -> [Server; 3]) {
    for mix in MIXES.iter().filter(|mix| mix.name.contains(filter)) {
        let servers = start(&["--shards", SHARDS], mix.flags);
        let mut loads = servers.each_ref().map(|server| (server.port, mix.prepare(server.port)));
        compare(&servers, mix.name, mix.pipeline, |port| {
            loads.iter_mut().find(|(of, _)| *of == port).unwrap().1()
        });
    }
}

impl Mix {
    /// Fills a server. Each call of the result is a turn, which is the same for every server, and
    /// says how many requests it had.
    pub fn prepare(&self, port: u16) -> impl FnMut() -> usize {
        let mut client = Client::connect(port);
        for script in SCRIPTS {
            client.send([vec!["SCRIPT", "LOAD", script]]);
            client.read_bulk();
        }
        let (mut draw, (connections, depth)) = (Draw::new(self.keys), FILLING);
        let mut keys = 0..self.keys;
        let batches = self.keys.div_ceil(connections * depth);
        Clients::connect(port, connections).run(batches, |_| {
            keys.by_ref().take(depth).map(|key| (self.fill)(key, &mut draw)).collect()
        });
        let mut clients = Clients::connect(port, self.connections);
        let batches = self.requests / (self.connections * self.pipeline);
        move || {
            clients.run(batches, |connection| {
                (0..self.pipeline).map(|_| (self.request)(connection, &mut draw)).collect()
            })
        }
    }
}
