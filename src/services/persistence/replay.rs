//! Loading the append-only file.

use std::io::{BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use super::batches::Sorter;
use super::dataset::{BUFFER_LEN, begin_loading, delay_as_configured, load_dataset, replace_data};
use super::error::{LoadError, unreadable};
use super::status::Persistence;
use crate::engine::journal::NextFile;
use crate::engine::prelude::*;
use crate::formats::aof::{Commands, Ending};
use crate::formats::rdb;
use crate::services::persistence::{AofDirectory, Expired};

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
    let (mut commands, mut sorter) = (Commands::new(input, offset), Sorter::new(job));
    // The batch before runs while the next is read.
    let (mut running, basis) = (None, job.basis());
    loop {
        delay_as_configured(job, &basis.config, 1);
        let ending = match commands.read() {
            Ok(unit) => sorter.add(unit).map(|()| None)?,
            Err(ending) => Some(ending),
        };
        if ending.is_none() && !sorter.is_full() {
            continue;
        }
        if let Some(running) = running {
            running.await?;
        }
        let next = sorter.take().start(job);
        job.service::<Persistence>().loading.done.set(earlier + commands.offset());
        match ending {
            Some(ending) => return next.await.map(|()| ending),
            None => running = Some(next),
        }
    }
}
