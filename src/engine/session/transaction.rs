//! What a connection has queued since `MULTI`, and what it watches.

use std::ops::Range;
use std::sync::Arc;

use crate::base::sync::{Mutex, MutexGuard, lock};
use crate::base::{KeySlots, ShardSet};
use crate::engine::keyspace::{KeyHint, Watch};
use crate::engine::needs::Needs;
use crate::protocol::resp::{Args, Span};

/// A copy is cheap, and stays as it was while the original grows.
#[derive(Debug, Clone, Default)]
pub struct Transaction {
    queue: Arc<Mutex<Queue>>,
    /// How much of the queue is this copy's: commands, words and bytes.
    lens: (usize, usize, usize),
    pub shards: ShardSet,
    pub needs: Needs,
    /// In cluster mode.
    pub slots: KeySlots,
    /// One of the commands names a shard channel.
    pub has_channel: bool,
    /// A command was refused, so `EXEC` will be too.
    pub is_spoiled: bool,
    /// One of the commands needs a round to itself.
    pub is_alone: bool,
    /// One of the commands may change the connection.
    pub changes_session: bool,
    /// One of the commands is a script that may need more shards.
    pub has_trial: bool,
    /// One of the commands is a script that has not been seen to end.
    pub may_never_end: bool,
    /// One of the commands is administrative or manages scripts, and so could not be undone.
    pub has_lasting_command: bool,
}

#[derive(Debug)]
struct Queue {
    commands: Vec<Queued>,
    spans: Vec<Span>,
    bytes: Vec<u8>,
}

#[derive(Debug)]
pub struct Queued {
    /// The number of its row.
    pub row: u16,
    words: Range<u32>,
    key: KeyHint,
}

/// The queue under its lock, with how many of its commands are this copy's.
pub struct LockedQueue<'a>(MutexGuard<'a, Queue>, usize);

/// The keys that a connection watches, and their shards.
#[derive(Debug, Clone, Default)]
pub struct Watching {
    pub watch: Arc<Watch>,
    pub shards: ShardSet,
}

impl Default for Queue {
    /// With room for a typical transaction, which would otherwise grow each list several times.
    fn default() -> Self {
        let (commands, spans) = (Vec::with_capacity(4), Vec::with_capacity(16));
        Self { commands, spans, bytes: Vec::with_capacity(256) }
    }
}

impl Transaction {
    pub fn command_count(&self) -> usize {
        self.lens.0
    }

    pub fn memory_usage(&self) -> usize {
        let (commands, words, bytes) = self.lens;
        commands * size_of::<Queued>() + words * size_of::<Span>() + bytes
    }

    pub fn push(&mut self, row: usize, args: Args, key: KeyHint) {
        let Queue { commands, spans, bytes } = &mut *lock(&self.queue);
        // What a stale round queued is still there.
        commands.truncate(self.lens.0);
        spans.truncate(self.lens.1);
        bytes.truncate(self.lens.2);
        spans.extend(args.map(|word| Span::store(word, bytes)));
        let words = self.lens.1 as u32..spans.len() as u32;
        commands.push(Queued { row: row as u16, words, key });
        self.lens = (commands.len(), spans.len(), bytes.len());
    }

    pub fn lock(&self) -> LockedQueue<'_> {
        LockedQueue(lock(&self.queue), self.command_count())
    }
}

impl LockedQueue<'_> {
    pub fn commands(&self) -> &[Queued] {
        &self.0.commands[..self.1]
    }

    pub fn args(&self, Queued { words, .. }: &Queued) -> Args<'_> {
        Args::new(&self.0.bytes, &self.0.spans[words.start as usize..words.end as usize])
    }
}

impl AsRef<KeyHint> for Queued {
    fn as_ref(&self) -> &KeyHint {
        &self.key
    }
}
