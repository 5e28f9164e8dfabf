//! Connections between simulated servers.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::rc::Rc;

use super::stand_in::StandIn;
use crate::engine::host::{PeerSocket, Uplink};

/// The bytes going one way.
#[derive(Default)]
pub(super) struct Direction {
    pub in_transit: VecDeque<u8>,
    pub arrived: Vec<u8>,
    /// The sender has gone. That is noticed once nothing is in transit.
    pub is_closed: bool,
}

/// One end of a connection.
#[derive(Clone, Default)]
pub(super) struct End {
    pub incoming: Rc<RefCell<Direction>>,
    pub outgoing: Rc<RefCell<Direction>>,
}

impl End {
    pub(super) fn opposite(&self) -> Self {
        Self { incoming: Rc::clone(&self.outgoing), outgoing: Rc::clone(&self.incoming) }
    }

    pub(super) fn write(&self, bytes: &[u8]) {
        self.outgoing.borrow_mut().in_transit.extend(bytes);
    }

    /// What has arrived, or `None` at the end.
    pub(super) fn read(&self) -> Option<Vec<u8>> {
        let incoming = &mut *self.incoming.borrow_mut();
        let is_over =
            incoming.is_closed && incoming.in_transit.is_empty() && incoming.arrived.is_empty();
        (!is_over).then(|| std::mem::take(&mut incoming.arrived))
    }

    pub(super) fn close(&self) {
        self.outgoing.borrow_mut().is_closed = true;
    }
}

/// The end that a job has.
pub(super) struct Dialled {
    pub end: Option<End>,
    pub machine: Rc<StandIn>,
}

impl PeerSocket for Dialled {
    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.end.iter().for_each(|end| end.write(bytes));
        Ok(())
    }

    fn receive(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        match self.end.as_ref().and_then(End::read) {
            None => Ok(0),
            Some(more) if more.is_empty() => Err(ErrorKind::WouldBlock.into()),
            Some(more) => {
                bytes.extend_from_slice(&more);
                Ok(more.len())
            }
        }
    }

    fn hand_over(mut self: Box<Self>, uplink: Uplink) {
        self.machine.uplinks.borrow_mut().extend(self.end.take().map(|end| (end, uplink)));
    }
}

impl Drop for Dialled {
    fn drop(&mut self) {
        self.end.iter().for_each(End::close);
    }
}
