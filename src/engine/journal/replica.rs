//! A replica, as its primary knows it.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::base::{Endpoint, MonoMillis, ShardId};

/// What a replica has said of itself with `REPLCONF`.
#[derive(Debug, Clone, Default)]
pub struct Introduction {
    pub endpoint: Endpoint,
    /// It takes a snapshot whose length is not known ahead.
    pub takes_end_mark: bool,
    /// It takes a new replication ID with `+CONTINUE`.
    pub takes_new_id: bool,
    /// It is a tool that wants the snapshot and no stream.
    pub wants_only_snapshot: bool,
    /// It wants the function libraries and no keys.
    pub wants_only_functions: bool,
    /// It came with `SYNC`, so it gets no status line and never acknowledges.
    pub is_old: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    AwaitsCut,
    /// Its snapshot is being written to a file.
    AwaitsFile,
    Receiving,
    /// It finds the end of its snapshot by a mark, so nothing may follow until it has.
    AwaitsAck,
    Online,
    /// Its connection closes once its queue has been sent.
    Finished,
}

#[derive(Debug, Default)]
pub struct Replica {
    /// Its connection's id, and the core that has it.
    pub client: u64,
    pub core: ShardId,
    pub introduction: Introduction,
    pub phase: Phase,
    pub arrived_at: MonoMillis,
    /// How much of the stream it has been given or has in its snapshot, once that is settled.
    pub(super) offset: Option<u64>,
    /// What goes ahead of the stream.
    pub(super) queue: VecDeque<Bytes>,
    pub(super) queue_len: usize,
    pub acknowledged: u64,
    /// How much of the stream it has synced to its append-only file, if it has one.
    pub durable: Option<u64>,
    pub acknowledged_at: MonoMillis,
}

impl Replica {
    pub fn new(client: u64, core: ShardId, introduction: Introduction, now: MonoMillis) -> Self {
        Self {
            client,
            core,
            introduction,
            arrived_at: now,
            acknowledged_at: now,
            ..Self::default()
        }
    }

    /// Its core must be woken afterwards.
    pub fn send(&mut self, bytes: impl Into<Bytes>) {
        let bytes = bytes.into();
        // To a connection, a send of no bytes is the same as having none in flight.
        if !bytes.is_empty() {
            self.queue_len += bytes.len();
            self.queue.push_back(bytes);
        }
    }

    pub fn queue_len(&self) -> usize {
        self.queue_len
    }

    /// Whether it has been sent a whole snapshot, or needed none.
    pub fn is_online(&self) -> bool {
        matches!(self.phase, Phase::AwaitsAck | Phase::Online) && self.queue.is_empty()
    }

    pub fn on_acknowledged(&mut self, offset: u64, durable: Option<u64>, now: MonoMillis) {
        self.acknowledged = self.acknowledged.max(offset);
        (self.durable, self.acknowledged_at) = (self.durable.max(durable), now);
        if self.phase == Phase::AwaitsAck {
            self.phase = Phase::Online;
        }
    }

    /// Its name for the phase in `INFO`.
    pub fn state(&self) -> &'static str {
        match self.phase {
            _ if self.is_online() => "online",
            Phase::AwaitsCut | Phase::AwaitsFile => "wait_bgsave",
            _ => "send_bulk",
        }
    }
}
