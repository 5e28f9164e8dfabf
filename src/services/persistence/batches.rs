//! Runs the commands of an append-only file on all cores.
//!
//! Nobody sees the data while it loads, so transactions need not be atomic, and each shard may run
//! its commands apart. Only a command that spans shards needs all earlier ones to have run.

use std::ops::Range;

use super::error::LoadError;
use super::failures::is_unsupported;
use super::status::Persistence;
use crate::base::{ShardId, ShardMap, integer};
use crate::control::config::PropagationErrors;
use crate::engine::context::Route;
use crate::engine::keyspace::{Caller, KeyHint, Prefetcher};
use crate::engine::needs::Needs;
use crate::engine::prelude::*;
use crate::engine::session::Session;
use crate::formats::aof::Unit;
use crate::protocol::resp::Span;
use crate::protocol::spec::{Group, Traits};

/// Other rounds get their turn after this many bytes of commands.
const BATCH_LEN: usize = 512 * 1024;
/// Fewer commands than this between two that span shards are not worth a round of their own.
const WORTH_A_ROUND: usize = 512;

struct Recorded {
    row: &'static Row,
    key: KeyHint,
    /// Of its unit in the file.
    offset: u64,
    /// In [`Batch::bytes`], and in [`Batch::spans`].
    start: usize,
    words: Range<usize>,
}

#[derive(Default)]
pub(super) struct Batch {
    bytes: Vec<u8>,
    spans: Vec<Span>,
    /// By shard.
    apart: Vec<Vec<Recorded>>,
    /// These follow, with every shard.
    together: Vec<Recorded>,
    /// How many of the last of those could have run apart.
    could_be_apart: usize,
}

/// Sorts a file's commands into batches.
pub(super) struct Sorter<'a> {
    job: Job<'a>,
    map: ShardMap,
    databases: usize,
    db: u16,
    batch: Batch,
}

impl AsRef<KeyHint> for Recorded {
    fn as_ref(&self) -> &KeyHint {
        &self.key
    }
}

impl<'a> Sorter<'a> {
    pub fn new(job: Job<'a>) -> Self {
        let config = &job.basis().config;
        let map = config.shard_map(job.server.routers.len());
        Self { job, map, databases: config.databases as usize, db: 0, batch: Batch::default() }
    }

    pub fn is_full(&self) -> bool {
        self.batch.bytes.len() >= BATCH_LEN || self.batch.could_be_apart >= WORTH_A_ROUND
    }

    pub fn take(&mut self) -> Batch {
        let Batch { bytes, spans, apart, .. } = &self.batch;
        let next = Batch {
            bytes: Vec::with_capacity(bytes.len().min(2 * BATCH_LEN)),
            spans: Vec::with_capacity(spans.len().min(BATCH_LEN)),
            apart: apart.iter().map(|it| Vec::with_capacity(it.len().min(BATCH_LEN))).collect(),
            ..Batch::default()
        };
        std::mem::replace(&mut self.batch, next)
    }

    pub fn add(&mut self, unit: &Unit) -> Result<(), LoadError> {
        let is = |args: &Args, name: &[u8]| args[0].eq_ignore_ascii_case(name);
        if unit.commands().next_back().is_some_and(|last| is(&last, b"DISCARD")) {
            return Ok(());
        }
        let base = self.batch.bytes.len();
        self.batch.bytes.extend_from_slice(unit.bytes());
        for (args, (start, spans)) in unit.commands().zip(unit.places()) {
            let failure = |text: &[u8]| LoadError::Command(unit.offset(), text.into());
            let row = self.job.server.resolve_recorded(args).map_err(|it| failure(&it.text("")))?;
            if !row.arity.allows(args.len()) {
                return Err(failure(&CmdError::Arity.text(&row.full_name)));
            } else if row.is(Traits::SELECTS_DATABASE) {
                // One that is not valid is run, for its error.
                let db =
                    integer::parse(args.at(1)).filter(|db| (0..self.databases as i64).contains(db));
                if db.inspect(|db| self.db = *db as u16).is_some() {
                    continue;
                }
            } else if !row.needs.contains(Needs::JOURNAL) && row.group != Group::Scripting {
                // Such a command changes no data, and a file must not be able to run `CONFIG SET`.
                continue;
            }
            let key = KeyHint::new(args, row.first_key(args), self.db, self.map);
            let words = self.batch.spans.len()..self.batch.spans.len() + spans.len();
            self.batch.spans.extend_from_slice(spans);
            let shard = self.only_shard_of(row, args, key);
            self.batch.push(
                shard,
                Recorded { row, key, offset: unit.offset(), start: base + start, words },
            );
        }
        Ok(())
    }

    #[inline]
    fn only_shard_of(&self, row: &Row, args: Args, key: KeyHint) -> Option<ShardId> {
        match row.route {
            _ if row.plain_key.is_some() => Some(key.shard),
            Route::Keys | Route::EachKey(_) => {
                Some(row.shards_of_keys(args, self.map)).filter(|it| it.len() == 1)?.first()
            }
            _ => None,
        }
    }
}

impl Batch {
    #[inline]
    fn push(&mut self, shard: Option<ShardId>, command: Recorded) {
        match shard {
            Some(shard) if self.together.is_empty() => {
                if self.apart.len() <= shard.index() {
                    self.apart.resize_with(shard.index() + 1, Vec::new);
                }
                self.apart[shard.index()].push(command);
            }
            _ => {
                self.could_be_apart = if shard.is_some() { self.could_be_apart + 1 } else { 0 };
                self.together.push(command);
            }
        }
    }

    /// The first part is queued at once, and runs while the caller reads on.
    pub fn start(self, job: Job<'_>) -> impl Future<Output = Result<(), LoadError>> {
        let batch = std::sync::Arc::new(self);
        let shared = batch.clone();
        let apart = job.ask_each_shard(move |ctx| {
            let own = shared.apart.get(ctx.db.shards()[0].id.index());
            own.map_or(Ok(()), |own| shared.run(ctx, own))
        });
        async move {
            apart.await.into_iter().collect::<Result<(), _>>()?;
            match batch.together.is_empty() {
                true => Ok(()),
                false => job.ask(move |ctx| batch.run(ctx, &batch.together)).await,
            }
        }
    }

    fn run(&self, ctx: &mut ServerCtx, commands: &[Recorded]) -> Result<(), LoadError> {
        let mut caller = Caller { is_trusted: true, ..Caller::default() };
        ctx.become_caller(caller);
        ctx.session = Some(Session { caller, ..Session::default() });
        (ctx.is_nested, ctx.db.effects.journal_on) = (true, false);
        let is_strict = ctx.config.propagation_error_behavior == PropagationErrors::Panic;
        let mut prefetcher = Prefetcher::start(&ctx.db, commands);
        for (index, Recorded { row, key, offset, start, words }) in commands.iter().enumerate() {
            let args = Args::new(&self.bytes[*start..], &self.spans[words.clone()]);
            if caller.db != u32::from(key.db) {
                caller.db = key.db.into();
                ctx.become_caller(caller);
            }
            let guess = prefetcher.advance_to(&ctx.db, index);
            ctx.db.begin(key.planned(args, guess));
            let failure = |text: &[u8]| LoadError::Command(*offset, text.into());
            match ctx.call(row, args) {
                Err(text) if is_unsupported(row, &text) => return Err(failure(&text)),
                Err(text) if is_strict => return Err(LoadError::Strict(failure(&text).into())),
                Err(text) => {
                    ctx.service::<Persistence>().failures.note("the append-only file", row, &text)
                }
                Ok(_) => {}
            }
            ctx.reply.clear();
        }
        Ok(())
    }
}
