//! Counting the shards that have come to a meeting, and calling one off.

use crate::base::sync::{AtomicU32, Ordering};

const CALLED_OFF: u32 = 1 << 31;

/// Each party of a round has one.
#[derive(Debug)]
pub struct Meeting(AtomicU32);

pub enum Arrival {
    Early,
    Last,
    CalledOff,
}

impl Default for Meeting {
    fn default() -> Self {
        Self(AtomicU32::new(0))
    }
}

impl Meeting {
    /// If so, nothing of it has run.
    pub fn is_called_off(&self) -> bool {
        self.0.load(Ordering::Acquire) & CALLED_OFF != 0
    }

    pub fn arrive(&self, party: usize) -> Arrival {
        match self.0.fetch_add(1, Ordering::AcqRel) + 1 {
            CALLED_OFF.. => Arrival::CalledOff,
            count if count as usize == party => Arrival::Last,
            _ => Arrival::Early,
        }
    }

    /// False if all have come, or another core has called it off.
    pub fn call_off(&self, party: usize) -> bool {
        let call_off = |count: u32| ((count as usize) < party).then_some(count | CALLED_OFF);
        self.0.fetch_update(Ordering::AcqRel, Ordering::Acquire, call_off).is_ok()
    }
}
