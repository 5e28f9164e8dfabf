//! Cluster mode on real processes: slotwise alone, and beside Redis.

mod commands;
mod migrate;
mod nodes;
mod takeovers;
mod tools;

use std::ops::{Deref, DerefMut};

use crate::support::{Client, Port, Server, Setup, Transcript, Value, poll};

/// Long enough that a loaded machine does not look like a failure.
const NODE_TIMEOUT: &str = "3000";

struct Node {
    server: Server,
    client: Client,
    bus: Port,
    id: String,
}

impl Deref for Node {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}

fn flags(bus: &str) -> Vec<&str> {
    let common = ["--cluster-enabled", "yes", "--repl-diskless-sync-delay", "0"];
    [common, ["--cluster-port", bus, "--cluster-node-timeout", NODE_TIMEOUT]].concat()
}

impl Node {
    fn start(setup: Setup) -> Self {
        let bus = Port::reserve();
        let server = Server::start(setup, &flags(&bus.number().to_string()));
        let mut client = server.connect();
        Self { id: client.run("CLUSTER MYID").text().into(), server, client, bus }
    }

    fn restart(&mut self) {
        self.server.restart(self.server.setup(), &flags(&self.bus.number().to_string()));
        self.client = self.server.connect();
    }

    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.server.port())
    }

    #[track_caller]
    fn ok(&mut self, line: &str) {
        assert_eq!(self.run(line), Value::ok(), "{line}");
    }

    #[track_caller]
    fn await_text(&mut self, line: &str, holds: impl Fn(&str) -> bool) {
        if poll(|| holds(self.run(line).text()).then_some(())).is_none() {
            panic!("{line} gives {}", self.run(line).text());
        }
    }

    #[track_caller]
    fn await_state(&mut self, state: &str) {
        self.await_text("CLUSTER INFO", |text| text.starts_with(&format!("cluster_state:{state}")));
    }

    #[track_caller]
    fn replicate(&mut self, primary: &str) {
        self.ok(&format!("CLUSTER REPLICATE {primary}"));
        self.await_info("master_link_status", "up");
    }

    #[track_caller]
    fn play(&self, text: &str) {
        Transcript::new(text).run_on(&self.server);
    }
}

/// Nodes that all know each other. The first ones share the slots evenly, and the rest have none.
fn form<const N: usize>(setups: [Setup; N], primaries: usize) -> [Node; N] {
    let mut nodes = setups.map(Node::start);
    let first = format!("127.0.0.1 {} {}", nodes[0].server.port(), nodes[0].bus.number());
    for (index, node) in nodes.iter_mut().enumerate() {
        node.ok(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        if index < primaries {
            let [start, end] = [index, index + 1].map(|index| index * 16_384 / primaries);
            node.ok(&format!("CLUSTER ADDSLOTSRANGE {start} {}", end - 1));
        }
    }
    nodes[1..].iter_mut().for_each(|node| node.ok(&format!("CLUSTER MEET {first}")));
    for node in &mut nodes {
        node.await_text("CLUSTER NODES", |text| text.matches("master - ").count() == N);
        node.await_state("ok");
    }
    nodes
}

/// Redis under `SLOTWISE_TEST_SERVER=redis`, and otherwise slotwise.
fn either() -> Setup {
    *Setup::all().last().unwrap()
}
