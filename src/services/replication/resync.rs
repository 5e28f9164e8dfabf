//! A replica's side of a full sync.
//!
//! The snapshot is received whole, and its checksum verified, before the data is touched. The files
//! on disk are replaced only once it has loaded.

use std::io::{self, BufRead, BufReader};
use std::path::Path;

use super::error::{LinkError, PrimaryError};
use super::handshake::Conversation;
use super::link::{Link, Shortfall, Stage, ask_as};
use crate::base::integer;
use crate::control::config::DisklessLoad;
use crate::engine::journal::{self, Position};
use crate::engine::prelude::*;
use crate::formats::rdb::Checksum;
use crate::services::persistence;
use crate::services::persistence::{Dataset, Expired, Persistence, Purpose};
use crate::services::scheduler::Every;

const MARK_LEN: usize = 40;
const TRAILER_LEN: usize = 8;
const REPLACED: PrimaryError = PrimaryError::Other("it was replaced");

pub(super) async fn full_sync(
    job: Job<'_>,
    primary: &mut Conversation<'_>,
    at: Position,
) -> Result<(), LinkError> {
    let (basis, disk) = (job.basis(), job.host.disk());
    let config = &basis.config;
    let is_diskless = match config.repl_diskless_load {
        DisklessLoad::Disabled => false,
        DisklessLoad::OnEmptyDb => job.ask(|ctx| ctx.key_count() == 0).await,
        DisklessLoad::SwapDb | DisklessLoad::FlushDb => true,
    };
    if is_diskless {
        let mut pieces = Vec::new();
        let keep = &mut |piece| {
            pieces.push(piece);
            Ok(())
        };
        let len = download(job, primary, keep).await?;
        let keeps_serving = config.repl_diskless_load == DisklessLoad::SwapDb;
        let input = Pieces { rest: pieces.into_iter(), current: io::Cursor::default() };
        return adopt(job, primary, (input, len), at, keeps_serving, None).await;
    }
    let path =
        persistence::temporary_path(job, config, &format!("temp-sync-{}", primary.generation));
    let unwritable = |error| LinkError::Unwritable(path.clone(), error);
    let outcome = async {
        let mut file = disk.create(&path).map_err(unwritable)?;
        download(job, primary, &mut |piece| file.write(&piece)).await?;
        file.finish(&[]).map_err(unwritable)?;
        let (file, len) = disk.open(&path).map_err(unwritable)?;
        let input = BufReader::with_capacity(256 * 1024, file);
        let kept = Some(&*path).filter(|_| !config.deletes_sync_files());
        adopt(job, primary, (input, len), at, false, kept).await
    };
    let outcome = outcome.await;
    _ = disk.remove(&path);
    outcome
}

/// Says how long the snapshot is.
async fn download(
    job: Job<'_>,
    primary: &mut Conversation<'_>,
    sink: &mut dyn FnMut(Vec<u8>) -> io::Result<()>,
) -> Result<u64, LinkError> {
    let header = primary.line().await?;
    let mark = header.strip_prefix("$EOF:").filter(|mark| mark.len() == MARK_LEN);
    let total = header.strip_prefix('$').and_then(|len| integer::parse(len.as_bytes()));
    let total = total.and_then(|len| u64::try_from(len).ok());
    if mark.is_none() && total.is_none() {
        return Err(primary.failure(PrimaryError::NoSnapshot(header)));
    }
    let (mut read, mut checksum) = (0, Checksum::default());
    loop {
        let (unread, stage) = (&mut primary.unread, Stage::Transfer { total, read });
        job.service::<Link>().enter(primary.generation, stage, job.host.mono_millis());
        let end = match total {
            Some(total) => Some((total - read) as usize).filter(|rest| *rest <= unread.len()),
            None => mark.and_then(|mark| unread.strip_suffix(mark.as_bytes())).map(<[u8]>::len),
        };
        // The last bytes so far may turn out to be the checksum and the mark.
        let len = end.unwrap_or(unread.len().saturating_sub(TRAILER_LEN + MARK_LEN));
        let rest = unread.split_off(len);
        let piece = std::mem::replace(unread, rest);
        let trailer = end.and_then(|_| piece.last_chunk::<TRAILER_LEN>());
        checksum.update(&piece[..len - trailer.map_or(0, |trailer| trailer.len())]);
        // Zero means that the primary computed none.
        if trailer.is_some_and(|stated| ![0, checksum.0].contains(&u64::from_le_bytes(*stated))) {
            return Err(primary
                .failure(PrimaryError::Other("sent a snapshot whose checksum does not match")));
        }
        read += len as u64;
        sink(piece).map_err(LinkError::Unstorable)?;
        if end.is_some() {
            primary.unread.drain(..mark.map_or(0, str::len));
            return Ok(read);
        }
        primary.receive().await?;
    }
}

/// Loads a snapshot in place of the data. `file` has it, and is to become the snapshot file.
async fn adopt(
    job: Job<'_>,
    primary: &mut Conversation<'_>,
    (input, len): (impl BufRead, u64),
    position: Position,
    keeps_serving: bool,
    file: Option<&Path>,
) -> Result<(), LinkError> {
    let generation = primary.generation;
    persistence::claim_snapshot(job, Purpose::Load, |purpose| purpose != Purpose::Save).await;
    persistence::begin_loading(job, len);
    let outcome = async {
        if !keeps_serving {
            ask_as(job, generation, discard_data).await.ok_or(REPLACED)?;
        }
        let mut second = Every::default();
        let dataset = persistence::load_dataset(job, input, Expired::Keep, &mut || {
            // If the link has broken, the snapshot is still good for a partial resync.
            if second.is_due(Millis(1000), job.host.mono_millis()) {
                _ = primary.keep_alive();
            }
            Ok(())
        });
        if dataset.is_err() {
            ask_as(job, generation, |ctx| {
                ctx.service::<Link>().set_shortfall(Some(Shortfall::Unloadable))
            })
            .await;
        }
        let dataset = dataset.map_err(PrimaryError::Unloadable)?;
        let adopted = ask_as(job, generation, |ctx| adopt_snapshot(ctx, dataset, position));
        adopted.await.ok_or(REPLACED)?;
        let path = job.basis().config.rdb_path();
        if let Some(Err(error)) = file.map(|file| job.host.disk().install(file, &path)) {
            log::warn!("Cannot keep the primary's snapshot as {}: {error}", path.display());
        }
        Ok(())
    };
    let outcome = outcome.await;
    if outcome.is_err() {
        job.ask(|ctx| ctx.change_mode(|mode| mode.is_loading = false)).await;
    }
    persistence::release_snapshot(job, None).await;
    outcome.map_err(|cause| primary.failure(cause))
}

fn discard_data(ctx: &mut AllShards) {
    persistence::replace_data(ctx, Dataset::default());
    ctx.change_mode(|mode| mode.is_loading = true);
    ctx.service::<Persistence>().status().is_data_void = true;
    ctx.service::<Link>().set_shortfall(Some(Shortfall::Emptied));
    let id = journal::random_id(&mut ctx.db.rng());
    ctx.mark(|journal| {
        journal.close_aof();
        journal.lock().history.forget(id);
    });
}

fn adopt_snapshot(ctx: &mut AllShards, mut dataset: Dataset, position: Position) {
    ctx.service::<Link>().set_shortfall(None);
    ctx.service::<Link>().on_snapshot.inspect(|show| show(ctx, &mut dataset.loaded));
    let position = Position { db: dataset.loaded.stream_db, ..position };
    persistence::replace_data(ctx, dataset);
    // As in Redis, data that is swapped in while the old is served counts as one change.
    let was_serving = !ctx.basis.mode.is_loading;
    ctx.db.count_changes(was_serving.into());
    ctx.change_mode(|mode| (mode.is_loading, mode.keeps_backlog) = (false, true));
    ctx.service::<Persistence>().on_resynchronized(ctx.config.appendonly);
    ctx.mark(|journal| {
        // The old files stay as they are until a rewrite has put the new data in their place.
        journal.close_aof();
        journal.lock().history.adopt(position);
    });
}

/// A snapshot in memory, which is freed as it is read.
struct Pieces {
    rest: std::vec::IntoIter<Vec<u8>>,
    current: io::Cursor<Vec<u8>>,
}

impl io::Read for Pieces {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.current.read(buffer)
    }
}

impl BufRead for Pieces {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.current.fill_buf()?.is_empty()
            && let Some(next) = self.rest.next()
        {
            self.current = io::Cursor::new(next);
        }
        self.current.fill_buf()
    }

    fn consume(&mut self, len: usize) {
        self.current.consume(len);
    }
}
