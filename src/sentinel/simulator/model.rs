//! As much of a data node as a sentinel can see.

use std::collections::BTreeMap;

use super::network::{Machine, Packet, Socket};
use crate::base::MonoMillis;
use crate::protocol::resp::client::{self, Reply};
use crate::sentinel::link::BOUNDS;

#[derive(Default)]
pub struct Model {
    pub is_up: bool,
    pub run_id: u64,
    /// The primary that it follows. Like a rewritten file, it outlasts a crash.
    pub source: Option<Machine>,
    pub unlinked_since: Option<MonoMillis>,
    pub priority: u32,
    pub offset: u64,
    /// It accepts a new source, but does not finish syncing.
    pub syncs_slowly: bool,
    /// Its clients, with whether each has subscribed.
    pub sockets: BTreeMap<Socket, bool>,
}

pub fn host(machine: Machine) -> String {
    format!("10.0.0.{machine}")
}

pub fn machine(host: &str) -> Machine {
    host.strip_prefix("10.0.0.").unwrap().parse().unwrap()
}

/// The requests or replies in `bytes`, each flattened to words.
pub fn messages(mut bytes: &[u8]) -> Vec<Vec<String>> {
    fn flatten(reply: Reply) -> Vec<String> {
        match reply {
            Reply::Text(text) | Reply::Error(text) => vec![text],
            Reply::Integer(number) => vec![number.to_string()],
            Reply::Null => Vec::new(),
            Reply::Array(items) => items.into_iter().flat_map(flatten).collect(),
        }
    }
    let mut messages = Vec::new();
    while !bytes.is_empty() {
        let reply = client::ReplyParser::default().take(&mut bytes, BOUNDS);
        messages.push(flatten(reply.expect("a sentinel sends whole messages")));
    }
    messages
}

impl Model {
    pub fn new(run_id: u64, source: Option<Machine>) -> Self {
        Self { is_up: true, run_id, source, priority: 100, ..Self::default() }
    }

    /// Gives what it sends, and from which socket.
    pub fn serve(
        &mut self,
        socket: Socket,
        request: &[String],
        replicas: &[Machine],
        now: MonoMillis,
    ) -> Vec<(Socket, Packet)> {
        let mut packets = Vec::new();
        let reply = match request.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["PING"] => "+PONG\r\n".into(),
            ["INFO"] => {
                let info = self.info(replicas, now);
                format!("${}\r\n{info}\r\n", info.len())
            }
            ["SUBSCRIBE", _] => {
                self.sockets.insert(socket, true);
                "*3\r\n+subscribe\r\n+hello\r\n:1\r\n".into()
            }
            ["PUBLISH", channel, message] => {
                let message =
                    client::request(&[b"message", channel.as_bytes(), message.as_bytes()]);
                let subscribers = self.sockets.iter().filter(|(_, subscribes)| **subscribes);
                packets.extend(subscribers.map(|(to, _)| (*to, Packet::Data(message.clone()))));
                ":1\r\n".into()
            }
            ["SLAVEOF", host, _] => {
                let source = (host != "NO").then(|| machine(host));
                if source != self.source {
                    (self.source, self.unlinked_since) = (source, source.map(|_| now));
                }
                "+OK\r\n".into()
            }
            ["CLIENT", "KILL", "TYPE", kind] => {
                let doomed = |other: &Socket, subscribes: &mut bool| {
                    *other != socket && *subscribes == (kind == "pubsub")
                };
                let closed = self.sockets.extract_if(.., doomed);
                packets.extend(closed.map(|(socket, _)| (socket, Packet::Closed)));
                ":1\r\n".into()
            }
            ["MULTI" | "EXEC"] | ["CONFIG", "REWRITE"] | ["CLIENT", "SETNAME", _] => {
                "+OK\r\n".into()
            }
            _ => panic!("a sentinel sent {request:?}"),
        };
        packets.push((socket, Packet::Data(reply.into())));
        packets
    }

    fn info(&self, replicas: &[Machine], now: MonoMillis) -> String {
        let mut lines = vec![format!("run_id:{:040x}", self.run_id)];
        lines.push(self.source.map_or("role:master".into(), |source| {
            let link = self.unlinked_since.map_or("up".into(), |since| {
                format!("down\r\nmaster_link_down_since_seconds:{}", (now - since).whole_seconds())
            });
            format!(
                "role:slave\r\nmaster_host:{}\r\nmaster_port:6379\r\nmaster_link_status:{link}\r\n\
                 slave_priority:{}\r\nslave_repl_offset:{}",
                host(source),
                self.priority,
                self.offset
            )
        }));
        let listed =
            |(index, at): (usize, &Machine)| format!("slave{index}:ip={},port=6379", host(*at));
        lines.extend(replicas.iter().enumerate().map(listed));
        lines.join("\r\n")
    }
}
