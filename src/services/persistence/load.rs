//! Builds every shard's databases from a snapshot, apart from the keyspace and on all cores.
//!
//! The calling thread finds where each key ends and which shard it is for. Builders share each
//! batch, and take from it the keys of their own shards. If a builder cannot be started, the calling
//! thread does its work too.

use std::io::{self, BufRead};
use std::ops::RangeInclusive;
use std::sync::{Arc, mpsc};
use std::thread;

use crate::base::{ShardId, ShardMap, Slot, UnixMillis, hash, integer, threads};
use crate::control::Config;
use crate::engine::journal::Position;
use crate::engine::keyspace::{Access, Databases};
use crate::formats::rdb::{self, Batch, Cause, Error, Event, RawKey, Reader};
use crate::storage::heap;
use crate::storage::table::Entry;

/// How many batches may wait for a builder.
const QUEUE_LEN: usize = 8;
const BATCH_LEN: usize = 128 * 1024;
/// How many keys are built before the first is inserted, while their buckets are prefetched.
const GROUP: usize = 16;

/// What becomes of keys whose time has passed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expired {
    /// Commands follow that may refer to them.
    Keep,
    /// If the snapshot is a point in a replication stream, its replicas must then be told.
    Drop,
}

pub struct Loader<'a> {
    pub config: &'a Config,
    pub map: ShardMap,
    pub now: UnixMillis,
    pub expired: Expired,
}

#[derive(Default)]
pub struct Loaded {
    /// By shard.
    pub databases: Vec<Databases>,
    pub functions: Vec<Vec<u8>>,
    pub position: Option<Position>,
    /// The database that the stream has selected, which a file may give without a position.
    pub stream_db: u32,
    /// The atomic migrations that were under way: Valkey's by name, and Redis's as its text.
    pub slot_imports: Vec<(Vec<u8>, Vec<RangeInclusive<Slot>>)>,
    pub slot_task: Vec<u8>,
    pub keys: u64,
    pub expired_keys: u64,
    /// Their databases and names, if replicas may have them.
    pub to_delete: Vec<(u32, Box<[u8]>)>,
    /// Where the snapshot ends in its file.
    pub len: u64,
}

struct Consignment {
    batch: Batch,
    /// The shard of each key.
    shards: Vec<ShardId>,
    is_in_stream: bool,
}

impl Loader<'_> {
    /// `on_progress` is told how many bytes have been read and how many more keys, and may end the load.
    pub fn load(
        &self,
        input: impl BufRead,
        on_progress: &mut dyn FnMut(u64, usize) -> io::Result<()>,
    ) -> Result<Loaded, Error> {
        let mut reader = Reader::new(input)?;
        if !self.config.rdbchecksum {
            reader.ignore_checksum();
        }
        let count = self.map.count().min(thread::available_parallelism().map_or(1, usize::from));
        thread::scope(|scope| {
            let (mut queues, mut builders) = (Vec::new(), Vec::new());
            for index in 0..count {
                let (queue, consignments) = mpsc::sync_channel(QUEUE_LEN);
                let build =
                    move || self.build_all(consignments, |shard| shard.index() % count == index);
                let thread = threads::builder("loader", threads::PLAIN_STACK_BYTES);
                let Ok(builder) = thread.and_then(|it| it.spawn_scoped(scope, build)) else {
                    break;
                };
                builders.push(builder);
                queues.push(queue);
            }
            let (started, mut own) = (builders.len(), self.nothing_loaded());
            let read = self.read(&mut reader, on_progress, |consignment| {
                let is_taken =
                    queues.iter().all(|queue| queue.send(Arc::clone(&consignment)).is_ok());
                self.build(&consignment, |shard| shard.index() % count >= started, &mut own)?;
                Ok(is_taken)
            });
            drop(queues);
            let built =
                builders.into_iter().map(|one| one.join().expect("a panic ends the process"));
            let mut built = built.chain([Ok(own)]).collect::<Result<Vec<_>, _>>()?;
            let shard = |index: usize| {
                std::mem::take(&mut built[started.min(index % count)].databases[index])
            };
            Ok(Loaded {
                databases: (0..self.map.count()).map(shard).collect(),
                keys: built.iter().map(|part| part.keys).sum(),
                expired_keys: built.iter().map(|part| part.expired_keys).sum(),
                to_delete: built.into_iter().flat_map(|part| part.to_delete).collect(),
                ..read?
            })
        })
    }

    /// `deliver` says whether every builder took the consignment.
    fn read(
        &self,
        reader: &mut Reader<impl BufRead>,
        on_progress: &mut dyn FnMut(u64, usize) -> io::Result<()>,
        mut deliver: impl FnMut(Arc<Consignment>) -> Result<bool, Error>,
    ) -> Result<Loaded, Error> {
        let (mut loaded, mut batch) = (Loaded::default(), Batch::default());
        let (mut id, mut offset) = (None, None);
        loop {
            let (start, event) = (reader.offset(), reader.read(&mut batch)?);
            let is_over = event == Event::End;
            match event {
                Event::Function(source) => loaded.functions.push(source),
                Event::Select(db) if db >= self.config.databases.into() => {
                    let what =
                        format!("database {db}, with databases set to {},", self.config.databases);
                    return Err(failure(start, Cause::Unsupported(what)));
                }
                Event::Aux { name, value } => match (&name[..], integer::parse(&value)) {
                    (b"repl-id", _) => id = String::from_utf8(value).ok().filter(|id| is_id(id)),
                    (b"cluster-asm-task", _) => loaded.slot_task = value,
                    (b"repl-offset", Some(number @ 0..)) => offset = Some(number as u64),
                    (b"repl-stream-db", Some(db @ 0..)) if db < self.config.databases.into() => {
                        loaded.stream_db = db as u32;
                    }
                    _ => {}
                },
                Event::SlotImport { name, slots } => loaded.slot_imports.push((name, slots)),
                Event::ModuleAux(module) => log::warn!("Skipping data of the module type {module}"),
                _ => {}
            }
            if is_over || batch.size() >= BATCH_LEN {
                let shards: Vec<_> = batch.iter().map(|key| self.map.shard_of(key.name)).collect();
                let (keys, is_in_stream) = (shards.len(), id.is_some());
                let batch = std::mem::take(&mut batch);
                let is_taken = deliver(Arc::new(Consignment { batch, shards, is_in_stream }))?;
                on_progress(reader.offset(), keys).map_err(|error| failure(start, error.into()))?;
                // A builder that has stopped has an error to give.
                if is_over || !is_taken {
                    let db = loaded.stream_db;
                    let position = id.zip(offset).map(|(id, offset)| Position { id, offset, db });
                    return Ok(Loaded { position, len: reader.offset(), ..loaded });
                }
            }
        }
    }

    fn nothing_loaded(&self) -> Loaded {
        let databases =
            (0..self.map.count()).map(|_| Databases::new(self.map.is_striped())).collect();
        Loaded { databases, ..Loaded::default() }
    }

    fn build_all(
        &self,
        consignments: mpsc::Receiver<Arc<Consignment>>,
        is_own: impl Fn(ShardId) -> bool,
    ) -> Result<Loaded, Error> {
        let mut loaded = self.nothing_loaded();
        for consignment in consignments {
            self.build(&consignment, &is_own, &mut loaded)?;
            // A step that waits for one of the heaps would otherwise seldom get it.
            thread::yield_now();
        }
        Ok(loaded)
    }

    fn build(
        &self,
        consignment: &Consignment,
        is_own: impl Fn(ShardId) -> bool,
        loaded: &mut Loaded,
    ) -> Result<(), Error> {
        let mut shards = ShardId::all(self.map.count()).filter(|shard| is_own(*shard));
        shards.try_for_each(|shard| self.build_shard(consignment, shard, loaded))
    }

    fn build_shard(
        &self,
        consignment: &Consignment,
        shard: ShardId,
        loaded: &mut Loaded,
    ) -> Result<(), Error> {
        let (limits, access) = (self.config.value_limits(), Access::new(self.now, self.config));
        let Consignment { batch, shards, is_in_stream } = consignment;
        let mut group = Vec::with_capacity(GROUP);
        let _heap = heap::enter(shard);
        for (key, _) in batch.iter().zip(shards).filter(|(_, of_key)| **of_key == shard) {
            if self.expired == Expired::Drop
                && key.deadline.is_some_and(|deadline| deadline < self.now)
            {
                loaded.expired_keys += 1;
                loaded.to_delete.extend(is_in_stream.then(|| (key.db as u32, key.name.into())));
            } else if let Some(mut entry) = rdb::decode(key, &limits)? {
                entry.set_access(access.restored(key.usage));
                let hash = hash::of(key.name);
                let database = loaded.databases[shard.index()].open(key.db as usize);
                database.keys.prefetch_bucket(hash, key.name);
                group.push((key, hash, entry));
            }
            if group.len() == GROUP {
                loaded.insert(shard, &mut group)?;
            }
        }
        loaded.insert(shard, &mut group)
    }
}

impl Loaded {
    fn insert(
        &mut self,
        shard: ShardId,
        group: &mut Vec<(RawKey, u64, Entry)>,
    ) -> Result<(), Error> {
        for (key, hash, entry) in group.drain(..) {
            if !self.databases[shard.index()].open(key.db as usize).add(hash, entry) {
                let cause = Cause::Corrupt("the key is there twice");
                return Err(Error { offset: key.offset, key: Some(key.name.into()), cause });
            }
            self.keys += 1;
        }
        Ok(())
    }
}

fn failure(offset: u64, cause: Cause) -> Error {
    Error { offset, key: None, cause }
}

fn is_id(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}
