//! `nodes.conf`, whose lines `CLUSTER NODES` also gives.
//!
//! ```text
//! ID IP:PORT@BUS,HOSTNAME,tls-port=0,shard-id=ID FLAGS PRIMARY PINGED ANSWERED EPOCH LINK SLOT...
//! vars currentEpoch 2 lastVoteEpoch 0
//! ```

use std::collections::BTreeMap;
use std::fmt::Write;
use std::str::FromStr;

use fastrand::Rng;

use super::failure::RESTART_DELAY;
use super::node::{Address, Node, NodeHost};
use super::settings::BUS_PORT_OFFSET;
use super::{Cluster, NodeId, NodeRef, Settings};
use crate::base::{MonoMillis, Slot};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoadError {
    #[error("exactly one line must have the flag myself")]
    Myself,
    #[error("line {number}: {cause}")]
    Line { number: usize, cause: &'static str },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reader {
    File,
    Client { uses_tls: bool },
}

impl Cluster {
    /// The lines of the nodes that pass a test.
    pub fn describe(&self, uses_tls: bool, passes: impl Fn(&Node) -> bool) -> Vec<String> {
        self.lines(Reader::Client { uses_tls }, passes)
    }

    pub(super) fn file_text(&self) -> String {
        let mut lines = self.lines(Reader::File, |node| node.handshake.is_none());
        let Self { current_epoch, last_vote_epoch, .. } = self;
        lines.push(format!("vars currentEpoch {current_epoch} lastVoteEpoch {last_vote_epoch}\n"));
        lines.join("\n")
    }

    fn lines(&self, reader: Reader, passes: impl Fn(&Node) -> bool) -> Vec<String> {
        let mut slots = BTreeMap::<NodeRef, String>::new();
        for (range, owner) in self.runs() {
            let (text, (first, last)) = (slots.entry(owner).or_default(), range.into_inner());
            _ = write!(text, " {first}");
            if first != last {
                _ = write!(text, "-{last}");
            }
        }
        for (moving, arrow) in [(&self.migrating, "->-"), (&self.importing, "-<-")] {
            for (slot, other) in moving {
                let text = slots.entry(self.myself).or_default();
                _ = write!(text, " [{slot}{arrow}{}]", self.nodes[*other].id);
            }
        }
        let line = |key| self.line(key, reader) + slots.get(&key).map_or("", String::as_str);
        self.nodes.keys(|_, node| passes(node)).into_iter().map(line).collect()
    }

    fn line(&self, key: NodeRef, reader: Reader) -> String {
        let node @ Node { id, address, hostname, .. } = &self.nodes[key];
        let uses_tls = reader == Reader::Client { uses_tls: true };
        let port = if uses_tls { address.tls_port } else { address.port };
        let mut line = format!("{id} {}:{port}@{}", address.ip_text(), address.bus_port);
        if reader == Reader::File {
            _ = write!(line, ",{hostname},tls-port={}", address.tls_port);
            if !node.name.is_empty() {
                _ = write!(line, ",nodename={}", node.name);
            }
            _ = write!(line, ",shard-id={}", node.shard);
        } else if !hostname.is_empty() {
            _ = write!(line, ",{hostname}");
        }
        let is_me = key == self.myself;
        let flags = [
            ("myself", is_me),
            ("master", !node.is_replica && node.handshake.is_none()),
            ("slave", node.is_replica),
            ("fail?", node.is_suspected),
            ("fail", node.has_failed()),
            ("handshake", node.handshake.is_some()),
            ("noaddr", address.ip.is_none() && !is_me),
            ("nofailover", node.no_failover),
        ];
        let flags = flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| *flag);
        let flags = Vec::from_iter(flags).join(",");
        let primary = node.primary.map_or("-".into(), |primary| self.nodes[primary].id.to_string());
        let [pinged, answered] =
            [node.pinged_at, node.answered_at].map(|it| it.map_or(0, |time| self.unix_time(time)));
        let link = if is_me || self.is_connected(key) { "connected" } else { "disconnected" };
        line + &format!(" {flags} {primary} {pinged} {answered} {} {link}", self.epoch_of(key))
    }

    /// An empty file is that of a new node.
    pub fn load(
        text: &str,
        settings: Settings,
        rng: Rng,
        now: MonoMillis,
    ) -> Result<Self, LoadError> {
        let mut cluster = Self::new(settings.clone(), rng, now);
        let lines = text.trim_start_matches('\u{feff}').lines();
        let lines = lines.map(|line| Vec::from_iter(line.split_whitespace()));
        let lines = Vec::from_iter(lines.zip(1..).filter(|(words, _)| !words.is_empty()));
        let is_own = |words: &[&str]| {
            words.get(2).is_some_and(|flags| flags.split(',').any(|it| it == "myself"))
        };
        let at = |number| move |cause| LoadError::Line { number, cause };
        match Vec::from_iter(lines.iter().filter(|(words, _)| is_own(words)))[..] {
            [] if lines.is_empty() => return Ok(cluster),
            [(words, number)] => {
                cluster.nodes.rename(cluster.myself, parse_id(words[0]).map_err(at(*number))?)
            }
            _ => return Err(LoadError::Myself),
        }
        for (words, number) in &lines {
            cluster.load_line(words).map_err(at(*number))?;
        }
        let replicas = cluster.nodes.iter().filter_map(|(key, node)| Some((key, node.primary?)));
        for (key, primary) in Vec::from_iter(replicas) {
            cluster.nodes[key].shard = cluster.nodes[primary].shard;
            cluster.nodes[primary].wants_replica = true;
        }
        cluster.current_epoch = cluster.highest_epoch();
        if cluster.nodes.count() > 1 {
            cluster.health.serves_from = now + RESTART_DELAY;
        }
        cluster.configure(settings);
        Ok(cluster)
    }

    fn load_line(&mut self, words: &[&str]) -> Result<(), &'static str> {
        if let ["vars", pairs @ ..] = words {
            for [name, value] in pairs.as_chunks().0 {
                match *name {
                    "currentEpoch" => self.current_epoch = number(value)?,
                    "lastVoteEpoch" => self.last_vote_epoch = number(value)?,
                    _ => {}
                }
            }
            return Ok(());
        }
        let [id, address, flags, primary, _, _, epoch, _, slots @ ..] = words else {
            return Err("it has fewer than eight words");
        };
        let key = self.mentioned(id)?;
        let primary =
            Some(primary).filter(|it| **it != "-").map(|id| self.mentioned(id)).transpose()?;
        let has = |flag| flags.split(',').any(|it| it == flag);
        let node = &mut self.nodes[key];
        read_address(node, address)?;
        node.is_replica = has("slave");
        node.primary = primary.filter(|primary| node.is_replica && *primary != key);
        // A replica's line has its primary's epoch.
        node.epoch = if node.is_replica { 0 } else { number(epoch)? };
        node.no_failover = has("nofailover");
        node.failed_at = (has("fail") && key != self.myself).then_some(self.now);
        slots.iter().try_for_each(|word| self.load_slots(key, word))
    }

    fn load_slots(&mut self, key: NodeRef, word: &str) -> Result<(), &'static str> {
        let slot = |text| Slot::new(number(text)?).ok_or("a slot is out of range");
        let moving = word.strip_prefix('[').and_then(|word| word.strip_suffix(']'));
        if let Some((number, id)) = moving.and_then(|it| it.split_once("->-")) {
            let to = self.mentioned(id)?;
            self.migrating.insert(slot(number)?, to);
        } else if let Some((number, id)) = moving.and_then(|it| it.split_once("-<-")) {
            let from = self.mentioned(id)?;
            self.importing.insert(slot(number)?, from);
        } else {
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            Slot::between(slot(first)?, slot(last)?).for_each(|slot| self.assign(slot, Some(key)));
        }
        Ok(())
    }

    /// A node may be named before its own line.
    fn mentioned(&mut self, word: &str) -> Result<NodeRef, &'static str> {
        let id = parse_id(word)?;
        let mut new = || Node::new(id, NodeId::random(&mut self.rng), self.now);
        self.nodes.find(id).or_else(|| self.nodes.add(new())).ok_or("there are too many nodes")
    }
}

fn read_address(node: &mut Node, word: &str) -> Result<(), &'static str> {
    let mut fields = word.split(',');
    let (ip, ports) =
        fields.next().and_then(|it| it.rsplit_once(':')).ok_or("the address has no port")?;
    let (port, bus_port) =
        ports.split_once('@').map_or((ports, None), |(port, bus)| (port, Some(bus)));
    let port: u16 = number(port)?;
    let bus_port = bus_port.map_or(Ok(port.saturating_add(BUS_PORT_OFFSET)), number)?;
    let ip = (!ip.is_empty()).then(|| NodeHost::parse(ip).ok_or("the IP address is malformed"));
    let ip = ip.transpose()?;
    node.address = Address { ip, port, tls_port: 0, bus_port };
    node.hostname = fields.next().unwrap_or_default().into();
    for field in fields {
        match field.split_once('=').ok_or("a field of the address has no value")? {
            ("shard-id", id) => node.shard = parse_id(id)?,
            ("nodename", name) => node.name = name.into(),
            ("tls-port", port) => node.address.tls_port = number(port)?,
            // The port before the `@` is then the one for TLS.
            ("tcp-port", plain) => {
                (node.address.tls_port, node.address.port) = (port, number(plain)?)
            }
            _ => {}
        }
    }
    Ok(())
}

fn parse_id(word: &str) -> Result<NodeId, &'static str> {
    NodeId::parse(word.as_bytes()).ok_or("an ID is not 40 letters and digits")
}

fn number<T: FromStr>(word: &str) -> Result<T, &'static str> {
    word.parse().or(Err("a number is malformed or out of range"))
}
