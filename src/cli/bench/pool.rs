//! The connections of one thread: one from each of its clients to each node that is up.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use super::cluster::{Nodes, Redirection};
use super::connection::Connection;
use crate::cli::Failure;
use crate::protocol::resp::client::Reply;

const RETRY_PERIOD: Duration = Duration::from_millis(100);

/// Names a connection.
#[derive(Debug, Clone, Copy)]
pub(super) struct Token {
    pub(super) node: u32,
    pub(super) client: u32,
}

impl Token {
    fn event(self, interest: EpollFlags) -> EpollEvent {
        EpollEvent::new(interest, u64::from(self.node) << 32 | u64::from(self.client))
    }

    pub(super) fn of(event: &EpollEvent) -> Self {
        Self { node: (event.data() >> 32) as u32, client: event.data() as u32 }
    }
}

pub(super) struct Pool {
    pub(super) clients: u32,
    /// Every slot's owner there is up.
    pub(super) nodes: Nodes,
    pub(super) epoll: Epoll,
    /// A script that each node must have.
    script: Option<&'static str>,
    /// By node.
    links: Vec<Link>,
}

#[derive(Default)]
struct Link {
    /// By client. It is empty while the node is down.
    connections: Vec<Connection>,
    /// Says whether a node that was down is back. A host that is gone must not hold up the run.
    probe: Option<JoinHandle<bool>>,
}

impl Pool {
    pub(super) fn new(
        clients: u32,
        nodes: Nodes,
        script: Option<&'static str>,
    ) -> Result<Self, Failure> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let mut pool = Self { clients, nodes, epoll, script, links: Vec::new() };
        (0..pool.nodes.all.len()).try_for_each(|node| pool.reach(node))?;
        Ok(pool)
    }

    /// `None` if its node is down.
    #[inline]
    pub(super) fn get(&mut self, token: Token) -> Option<&mut Connection> {
        self.links[token.node as usize].connections.get_mut(token.client as usize)
    }

    pub(super) fn connections(&self) -> impl Iterator<Item = &Connection> {
        self.links.iter().flat_map(|link| &link.connections)
    }

    /// Has epoll watch for room in its socket while, and only while, it is blocked.
    pub(super) fn renew_interest(&self, token: Token) -> nix::Result<()> {
        let connection = &self.links[token.node as usize].connections[token.client as usize];
        let mut interest = EpollFlags::EPOLLIN;
        interest.set(EpollFlags::EPOLLOUT, connection.is_blocked);
        self.epoll.modify(connection.socket.socket(), &mut token.event(interest))
    }

    /// The node to ask instead of `from`, if it can be reached.
    pub(super) fn follow(&mut self, redirection: &Redirection, from: u32) -> Result<u32, Failure> {
        let node = self.nodes.target_of(redirection, from as usize)?;
        self.reach(node)?;
        if !redirection.asks {
            self.nodes.assign(redirection.slot, node);
        }
        Ok(node as u32)
    }

    /// Gives up the connections to a node, unless it is the last one. Another gets its requests
    /// from now on, and will say where they belong.
    pub(super) fn abandon(&mut self, node: u32) -> Option<Vec<Connection>> {
        let node = node as usize;
        let is_other = |at: &usize| *at != node && !self.links[*at].connections.is_empty();
        let other = (0..self.links.len()).find(is_other)?;
        self.nodes.reassign(node, other);
        self.probe(node);
        Some(std::mem::take(&mut self.links[node].connections))
    }

    fn reach(&mut self, node: usize) -> Result<(), Failure> {
        self.links.resize_with(self.nodes.all.len(), Link::default);
        let link = &mut self.links[node];
        if !link.connections.is_empty() {
            return Ok(());
        }
        let down = || format!("{} is down", self.nodes.all[node]).into();
        if link.probe.as_ref().is_some_and(|probe| !probe.is_finished()) {
            return Err(down());
        }
        let tokens = (0..self.clients).map(|client| Token { node: node as u32, client });
        let opened = match link.probe.take().map(JoinHandle::join) {
            None | Some(Ok(true)) => tokens.map(|token| self.open(token)).collect(),
            Some(_) => Err(down()),
        };
        self.links[node].connections = opened.inspect_err(|_| self.probe(node))?;
        Ok(())
    }

    fn probe(&mut self, node: usize) {
        let remote = Arc::clone(&self.nodes.all[node]);
        let work = move || remote.connect().inspect_err(|_| thread::sleep(RETRY_PERIOD)).is_ok();
        self.links[node].probe = thread::Builder::new().spawn(work).ok();
    }

    fn open(&self, token: Token) -> Result<Connection, Failure> {
        let node = &self.nodes.all[token.node as usize];
        let mut stream = node.connect()?;
        if let Some(script) = self.script.filter(|_| token.client == 0)
            && let Reply::Error(text) = stream.call(&["SCRIPT", "LOAD", script])?
        {
            return Err(format!("{node} refused the script: {text}").into());
        }
        stream.socket().set_nonblocking(true)?;
        self.epoll.add(stream.socket(), token.event(EpollFlags::EPOLLIN))?;
        Ok(Connection::new(stream))
    }
}
