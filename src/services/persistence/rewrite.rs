//! Rewriting the append-only file: a snapshot becomes its base, and a new increment starts at the cut.
//!
//! Invariant: whenever the process or the machine stops, the manifest lists files that hold one
//! real moment. It is written last, and only ever names files that are durable.

use std::io;

use super::Purpose;
use super::save::has_succeeded;
use super::snapshot::{check_cancelled, cut_snapshot, write_snapshot};
use super::status::{Persistence, release_snapshot, try_claim_snapshot};
use crate::base::sync::lock;
use crate::engine::context::Job;
use crate::engine::journal::NextFile;
use crate::formats::aof::{Manifest, Part};
use crate::services::persistence::AofDirectory;

/// Whether it has started.
pub fn try_rewrite(job: Job) -> bool {
    let has_started = try_claim_snapshot(job, Purpose::Rewrite);
    if has_started {
        job.start("rewrite", async |job| _ = rewrite_aof(job).await);
    }
    has_started
}

/// The caller has the claim, and this releases it.
pub async fn rewrite_aof(job: Job<'_>) -> io::Result<()> {
    log::info!("Background append only file rewriting started");
    // The transaction that started this may have closed the file, which shows only once it commits.
    job.ask(|ctx| ctx.mark(|_| {})).await.await;
    let basis = job.basis();
    let directory = AofDirectory::new(job.host.disk(), &basis.config);
    let outcome = rewrite_in(job, &directory, basis.config.appendonly).await;
    match &outcome {
        Ok(()) => log::info!("Background AOF rewrite finished successfully"),
        Err(error) => log::warn!("Cannot rewrite the append-only file: {error}"),
    }
    release_snapshot(job, has_succeeded(&outcome)).await;
    job.announce_progress();
    outcome
}

async fn rewrite_in(job: Job<'_>, directory: &AofDirectory<'_>, appends: bool) -> io::Result<()> {
    let (disk, journal) = (job.host.disk(), &job.server.journal);
    directory.create()?;
    let mut old = directory.read_manifest()?.unwrap_or_default();
    let increment = appends.then(|| directory.next_increment(&old));
    // A file that a mark has closed must not count as open.
    _ = journal.catch_up();
    let report = journal.aof_report();
    // A rewrite that failed before its cut may have listed an empty increment after the open one.
    let is_open = |part| report.path == Some(directory.path_of(part));
    // Otherwise the old files end somewhere else, and the new ones count only once complete.
    let continues = appends && report.is_sound() && old.increments.iter().any(is_open);

    let mut next = None;
    if let Some(part) = &increment {
        let path = directory.path_of(part);
        _ = disk.remove(&path);
        next = Some(NextFile { file: disk.append_to(&path)?, path, len: 0, is_listed: continues });
        if continues {
            old.increments.push(part.clone());
            write_manifest(job, directory, old.clone())?;
            // So that little is left to sync at the cut, where writes wait for it.
            journal.sync()?;
        }
    }
    let cut = job.ask(move |ctx| {
        // `CONFIG SET appendonly no` cancels a rewrite, and comes before or after this whole.
        check_cancelled(ctx.job())?;
        let switch = ctx.mark(move |journal| next.map(|next| journal.switch_aof(next)));
        io::Result::Ok((cut_snapshot(ctx, true), switch))
    });
    let (contents, switch) = cut.await?;
    if let Some(switched) = switch.await {
        switched.await?;
    }

    let base = directory.next_base(&old, !contents.recipe.as_commands);
    let outcome = async {
        let path = directory.path_of(&base);
        // A rewrite that was cut short by a crash may have left one.
        _ = disk.remove(&path);
        let size = write_snapshot(job, &contents, disk.create(&path)?, &path).await?;
        adopt_files(job, directory, &old, (base, size), increment)
    };
    let outcome = outcome.await;
    if outcome.is_err() && appends && !continues {
        // Nothing would ever read what is being appended.
        job.ask(|ctx| ctx.mark(|journal| journal.abandon_aof())).await.await;
    }
    outcome
}

/// Makes the new files the append-only file, and the old ones history.
fn adopt_files(
    job: Job,
    directory: &AofDirectory<'_>,
    old: &Manifest,
    (base, size): (Part, u64),
    increment: Option<Part>,
) -> io::Result<()> {
    let journal = &job.server.journal;
    let path = increment.as_ref().map(|part| directory.path_of(part));
    let replaced = old.increments.iter().filter(|part| Some(*part) != increment.as_ref());
    let new = Manifest {
        base: Some(base),
        history: replaced.chain(&old.base).chain(&old.history).cloned().collect(),
        increments: Vec::from_iter(increment),
    };
    journal.sync()?;
    write_manifest(job, directory, new)?;
    path.inspect(|path| journal.on_aof_listed(path, size));
    Ok(())
}

/// Writes the manifest, and deletes its history unless that is to be kept.
fn write_manifest(job: Job, directory: &AofDirectory<'_>, manifest: Manifest) -> io::Result<()> {
    let _listing = lock(&job.service::<Persistence>().listing);
    match job.basis().config.aof_disable_auto_gc {
        true => directory.write_manifest(&manifest),
        false => directory.write_without_history(manifest),
    }
}

/// Deletes the files that were kept under `aof-disable-auto-gc`, unless that is still set.
pub fn delete_aof_history(job: Job) {
    let _listing = lock(&job.service::<Persistence>().listing);
    let config = &job.basis().config;
    let directory = AofDirectory::new(job.host.disk(), config);
    let outcome = directory.read_manifest().and_then(|manifest| {
        let unwanted = manifest.filter(|it| !it.history.is_empty() && !config.aof_disable_auto_gc);
        unwanted.map_or(Ok(()), |manifest| directory.write_without_history(manifest))
    });
    if let Err(error) = outcome {
        log::warn!("Cannot delete the history of the append-only file: {error}");
    }
}
