//! Loading the append-only file.

use std::io::{BufRead, BufReader, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::dataset::{BUFFER_LEN, begin_loading, load_dataset, replace_data};
use super::error::{LoadError, unreadable};
use super::failures::is_unsupported;
use super::status::Persistence;
use crate::control::config::PropagationErrors;
use crate::engine::context::Answer;
use crate::engine::journal::NextFile;
use crate::engine::keyspace::Caller;
use crate::engine::needs::Needs;
use crate::engine::prelude::*;
use crate::engine::session::Session;
use crate::formats::aof::{Commands, Ending, Unit};
use crate::formats::rdb;
use crate::protocol::resp::Span;
use crate::protocol::spec::{Group, Traits};
use crate::services::persistence::{AofDirectory, Expired};

/// Other rounds get their turn after this many bytes of commands.
const BATCH_LEN: usize = 256 * 1024;

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    spans: Vec<Span>,
    /// Each command's offset in its file, where it starts in `bytes`, and its part of `spans`.
    commands: Vec<(u64, usize, Range<usize>)>,
}

impl Batch {
    /// A unit is whole, so its `MULTI` and `EXEC` have nothing left to say.
    fn add(&mut self, unit: &Unit) {
        let is = |args: &Args, name: &[u8]| args[0].eq_ignore_ascii_case(name);
        if unit.commands().next_back().is_some_and(|last| is(&last, b"DISCARD")) {
            return;
        }
        for args in unit.commands().filter(|args| !is(args, b"MULTI") && !is(args, b"EXEC")) {
            let (start, first_span) = (self.bytes.len(), self.spans.len());
            for word in args {
                let at = self.bytes.len() - start;
                self.spans.push(Span::new(at, at + word.len()));
                self.bytes.extend_from_slice(word);
            }
            self.commands.push((unit.offset(), start, first_span..self.spans.len()));
        }
    }
}

/// Loads the append-only file and goes on appending to it. False if there is none.
pub(super) async fn restore_aof(job: Job<'_>) -> Result<bool, LoadError> {
    let (basis, disk) = (job.basis(), job.host.disk());
    let directory = AofDirectory::new(disk, &basis.config);
    let manifest = directory.read_manifest();
    let Some(manifest) = manifest.map_err(|error| unreadable(&directory.manifest_path(), error))?
    else {
        let single = basis.config.dir.join(&basis.config.appendfilename);
        if disk.open(&single).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return Ok(false);
        }
        replay_files(job, std::slice::from_ref(&single)).await?;
        log::info!("{} will not be read again once it has been rewritten", single.display());
        return Ok(true);
    };
    let paths = Vec::from_iter(manifest.parts().map(|part| directory.path_of(part)));
    let mut sizes = replay_files(job, &paths).await?;
    if let (Some(path), Some(len)) =
        (paths.last().filter(|_| !manifest.increments.is_empty()), sizes.pop())
    {
        let journal = &job.server.journal;
        let reopen = async {
            let file = disk.append_to(path)?;
            // A process that was killed leaves writes that no one has synced.
            file.sync()?;
            journal.switch_aof(NextFile { path: path.clone(), file, len, is_listed: true }).await
        };
        reopen.await.map_err(|error| LoadError::Cannot("append to", path.clone(), error))?;
        journal.on_aof_listed(path, sizes.iter().sum());
    }
    Ok(true)
}

/// Says how long each file is afterwards.
async fn replay_files(job: Job<'_>, paths: &[PathBuf]) -> Result<Vec<u64>, LoadError> {
    let open = |path| job.host.disk().open(path).map_err(|error| unreadable(path, error));
    let mut sizes = Vec::new();
    for path in paths {
        sizes.push(open(path)?.1);
    }
    begin_loading(job, sizes.iter().sum());
    for (index, path) in paths.iter().enumerate() {
        let input = BufReader::with_capacity(BUFFER_LEN, open(path)?.0);
        let earlier = sizes[..index].iter().sum();
        let ending =
            replay_file(job, input, earlier).await.map_err(|cause| unreadable(path, cause))?;
        // A rewrite lists its new increment a moment before it starts to use it.
        let is_last = sizes[index + 1..].iter().all(|size| *size == 0);
        sizes[index] = mend_tail(job, path, sizes[index], ending, is_last)?;
    }
    Ok(sizes)
}

/// Cuts a damaged tail off, where the settings allow that. Says how long the file then is.
fn mend_tail(
    job: Job,
    path: &Path,
    len: u64,
    ending: Ending,
    is_last: bool,
) -> Result<u64, LoadError> {
    let config = &job.basis().config;
    let whole = match ending {
        Ending::Clean => return Ok(len),
        Ending::Torn { whole } if is_last && config.aof_load_truncated => whole,
        Ending::Corrupt { whole, .. }
            if is_last && len - whole <= config.aof_load_corrupt_tail_max_size =>
        {
            whole
        }
        _ => return Err(unreadable(path, LoadError::Damaged(ending))),
    };
    log::warn!("{}: {ending}; cutting off its last {} bytes", path.display(), len - whole);
    let cut = job.host.disk().truncate(path, whole);
    cut.map(|()| whole).map_err(|error| LoadError::Cannot("cut", path.into(), error))
}

/// `earlier` is the size of the files before this one.
async fn replay_file(
    job: Job<'_>,
    mut input: impl BufRead,
    earlier: u64,
) -> Result<Ending, LoadError> {
    let mut offset = 0;
    if rdb::is_rdb(input.fill_buf()?) {
        if earlier > 0 {
            return Err(LoadError::LateSnapshot);
        }
        let dataset = load_dataset(job, &mut input, Expired::Keep, &mut || Ok(()))?;
        offset = dataset.loaded.len;
        job.ask(|ctx| replace_data(ctx, dataset)).await;
    }
    let (mut commands, mut batch) = (Commands::new(input, offset), Batch::default());
    // The batch before runs while the next is read.
    let mut running: Option<Answer<Result<u32, LoadError>>> = None;
    loop {
        let ending = commands.read().map(|unit| batch.add(unit)).err();
        if ending.is_none() && batch.bytes.len() < BATCH_LEN {
            continue;
        }
        let db = if let Some(running) = running { running.await? } else { 0 };
        let batch = std::mem::take(&mut batch);
        let next = job.ask(move |ctx| run_batch(ctx, &batch, db));
        job.service::<Persistence>().loading.done.set(earlier + commands.offset());
        match ending {
            Some(ending) => return next.await.map(|_| ending),
            None => running = Some(next),
        }
    }
}

/// Starts in database `db`, and says which is selected at the end.
fn run_batch(ctx: &mut AllShards, batch: &Batch, db: u32) -> Result<u32, LoadError> {
    let caller = Caller { db, is_trusted: true, ..Caller::default() };
    ctx.become_caller(caller);
    ctx.session = Some(Session { caller, ..Session::default() });
    (ctx.is_nested, ctx.db.effects.journal_on) = (true, false);
    let is_strict = ctx.config.propagation_error_behavior == PropagationErrors::Panic;
    for (offset, start, spans) in &batch.commands {
        let args = Args::new(&batch.bytes[*start..], &batch.spans[spans.clone()]);
        let failure = |text: &[u8]| LoadError::Command(*offset, text.into());
        let row = ctx.server.resolve_recorded(args).map_err(|error| failure(&error.text("")))?;
        if !row.arity.allows(args.len()) {
            return Err(failure(&CmdError::Arity.text(&row.full_name)));
        } else if !row.needs.contains(Needs::JOURNAL)
            && !row.is(Traits::SELECTS_DATABASE)
            && row.group != Group::Scripting
        {
            // Such a command changes no data, and a file must not be able to run `CONFIG SET`.
            continue;
        }
        ctx.db.begin(None);
        match ctx.call(row, args) {
            Err(text) if is_unsupported(row, &text) => return Err(failure(&text)),
            Err(text) if is_strict => return Err(LoadError::Strict(failure(&text).into())),
            Err(text) => {
                ctx.service::<Persistence>().failures.note("the append-only file", row, &text)
            }
            Ok(_) => {}
        }
        ctx.reply.clear();
        if row.is(Traits::SELECTS_DATABASE) {
            let selecting = ctx.session.as_ref().map_or(caller, |session| session.caller);
            ctx.become_caller(selecting);
        }
    }
    Ok(ctx.caller.db)
}
