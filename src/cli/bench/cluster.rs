//! Which node of a cluster each request goes to.

use std::sync::Arc;

use crate::base::Slot;
use crate::cli::Failure;
use crate::cli::remote::Remote;
use crate::protocol::resp::client::Reply;

/// Without `--cluster` there is one node, which has everything.
#[derive(Clone)]
pub(super) struct Nodes {
    pub(super) all: Vec<Arc<Remote>>,
    /// By slot, an index into `all`. It is empty without `--cluster`.
    owners: Vec<usize>,
}

/// What `MOVED` or `ASK` says.
pub(super) struct Redirection {
    pub(super) asks: bool,
    pub(super) slot: Slot,
    host: String,
    port: u16,
}

impl Redirection {
    pub(super) fn parse(error: &[u8]) -> Option<Self> {
        let (kind @ ("MOVED" | "ASK"), rest) = str::from_utf8(error).ok()?.split_once(' ')? else {
            return None;
        };
        let (slot, address) = rest.split_once(' ')?;
        let (host, port) = address.rsplit_once(':')?;
        let (slot, port) = (Slot::new(slot.parse().ok()?)?, port.parse().ok()?);
        Some(Self { asks: kind == "ASK", slot, host: host.into(), port })
    }
}

impl Nodes {
    pub(super) fn single(remote: Remote) -> Self {
        Self { all: vec![Arc::new(remote)], owners: Vec::new() }
    }

    /// The primaries that `seed` knows.
    pub(super) fn discover(seed: &Remote) -> Result<Self, Failure> {
        let ranges = match seed.connect()?.call(&["CLUSTER", "SLOTS"]) {
            Ok(Reply::Error(text)) => Err(text),
            outcome => outcome.map_err(|error| error.to_string()),
        };
        let ranges = ranges.map_err(|cause| format!("{seed} gave no slots: {cause}"))?;
        let mut nodes = Self { all: Vec::new(), owners: vec![usize::MAX; Slot::COUNT] };
        for range in ranges.items() {
            let [first, last, primary, ..] = range.items() else { continue };
            let [host, port, ..] = primary.items() else { continue };
            let node = nodes.find(seed, host.text(), port.count().try_into()?)?;
            let slots = nodes.owners.get_mut(first.count() as usize..=last.count() as usize);
            slots.ok_or(format!("{seed} gave a slot that is out of range"))?.fill(node);
        }
        match nodes.owners.iter().position(|owner| *owner == usize::MAX) {
            Some(slot) => Err(format!("{seed} knows no node that serves slot {slot}").into()),
            None => Ok(nodes),
        }
    }

    #[inline]
    pub(super) fn is_cluster(&self) -> bool {
        !self.owners.is_empty()
    }

    #[inline]
    pub(super) fn owner(&self, slot: Slot) -> usize {
        self.owners[slot.index()]
    }

    pub(super) fn assign(&mut self, slot: Slot, node: usize) {
        self.owners[slot.index()] = node;
    }

    pub(super) fn reassign(&mut self, from: usize, to: usize) {
        self.owners.iter_mut().filter(|owner| **owner == from).for_each(|owner| *owner = to);
    }

    /// The node that `from` has named, which may be a new one.
    pub(super) fn target_of(
        &mut self,
        redirection: &Redirection,
        from: usize,
    ) -> Result<usize, Failure> {
        self.find(&Arc::clone(&self.all[from]), &redirection.host, redirection.port)
    }

    fn find(&mut self, informant: &Remote, host: &str, port: u16) -> Result<usize, Failure> {
        let place = informant.place_of_peer(host, port);
        if let Some(known) = self.all.iter().position(|node| *node.place() == place) {
            return Ok(known);
        }
        self.all.push(Arc::new(informant.at(place)?));
        Ok(self.all.len() - 1)
    }
}
