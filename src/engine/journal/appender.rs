//! Writes the history to the append-only file, and knows how much of it is durable.
//!
//! Whichever core is about to reply writes all that has been committed, for every core. That is the
//! group commit: a core that waited for the file usually finds its part done.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::sequencer::{Reach, Record, Sequencer};
use super::{Buffers, Journal, Offsets};
use crate::base::UnixMillis;
use crate::base::disk::AppendFile;
use crate::base::sync::{AtomicBool, AtomicU64, Mutex, Ordering, lock};

/// More than this is not kept from one write to the next.
const KEPT_CAPACITY: usize = 1 << 20;
/// How much of its primary's stream a replica keeps for a file that cannot be written.
const UNWRITTEN_LIMIT: u64 = 32 << 20;

/// What has been committed and not yet taken for writing.
#[derive(Default)]
pub(super) struct AofBuffer {
    is_open: bool,
    bytes: Vec<u8>,
    /// See [`Offsets::aof`].
    pub(super) end: u64,
    sequencer: Sequencer,
    stamped_second: i64,
    /// Of the buffer that it changes places with at each write.
    twin_capacity: usize,
}

impl AofBuffer {
    #[inline]
    pub(super) fn append(&mut self, records: &[Record]) {
        if self.is_open {
            let before = self.bytes.len();
            self.sequencer.write(records, Reach::AOF, |more| self.bytes.extend_from_slice(more));
            self.end += (self.bytes.len() - before) as u64;
        }
    }

    pub(super) fn memory_usage(&self) -> usize {
        self.bytes.capacity() + self.twin_capacity
    }

    pub(super) fn stamp(&mut self, now: UnixMillis) {
        if self.is_open && now.0 / 1000 > self.stamped_second {
            self.stamped_second = now.0 / 1000;
            let line = format!("#TS:{}\r\n", self.stamped_second);
            self.bytes.extend_from_slice(line.as_bytes());
            self.end += line.len() as u64;
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AofFault {
    /// The rest is kept, and is tried again.
    Write(String),
    /// What could not be written may have been dropped, by the kernel or by a replica. Only a
    /// rewrite mends that.
    Sync(String),
}

/// The state of the append-only file.
#[derive(Debug, Clone, Default)]
pub struct AofReport {
    /// The file that is being appended to.
    pub path: Option<PathBuf>,
    /// A restart would load that file, and find the whole history up to it.
    is_listed: bool,
    pub fault: Option<AofFault>,
    /// Of all the files that a restart would load, at their last rewrite and now.
    pub base_size: u64,
    pub size: u64,
    /// The size of the file that is being appended to.
    last_size: u64,
    /// For the file that is being appended to.
    has_sync_failed: bool,
    written: Offsets,
    synced: Offsets,
}

impl AofReport {
    /// Whether the files hold, or are about to hold, all of the data.
    pub fn is_sound(&self) -> bool {
        self.is_listed && !matches!(self.fault, Some(AofFault::Sync(_)))
    }
}

#[derive(Default)]
pub(super) struct Appender {
    /// Held across a write, so it is taken before the other two locks.
    output: Mutex<Output>,
    report: Mutex<AofReport>,
    /// Copies of offsets, for cores to compare in every turn.
    pub(super) appended: AtomicU64,
    released: AtomicU64,
    has_fault: AtomicBool,
}

#[derive(Default)]
struct Output {
    file: Option<Arc<dyn AppendFile>>,
    unwritten: Vec<u8>,
}

impl Journal {
    /// Whether replies must wait for [`Self::flush`].
    #[inline]
    pub fn needs_flush(&self) -> bool {
        let Appender { appended, released, .. } = &self.appender;
        appended.load(Ordering::Acquire) > released.load(Ordering::Acquire)
    }

    /// Writes all that has been committed, and perhaps syncs it. Unless it was to be synced, a
    /// failure does not hold replies back any longer: further writes are refused instead.
    pub fn flush(&self, syncs: bool) -> io::Result<()> {
        let wanted = self.appender.appended.load(Ordering::Acquire);
        let output = &mut *lock(&self.appender.output);
        if self.appender.released.load(Ordering::Acquire) >= wanted {
            return Ok(());
        }
        let (end, mut outcome) = self.write(output);
        if syncs {
            outcome = outcome.and_then(|()| self.sync_file(output.file.clone()));
        }
        if outcome.is_ok() || !syncs {
            self.appender.released.fetch_max(end, Ordering::AcqRel);
        }
        outcome
    }

    /// Writes all that has been committed, even if that has failed before.
    pub fn retry_write(&self) -> io::Result<()> {
        self.write(&mut lock(&self.appender.output)).1
    }

    /// Makes all that has been committed durable. Cores can go on writing meanwhile.
    pub fn sync(&self) -> io::Result<()> {
        let (file, written) = {
            let output = &mut *lock(&self.appender.output);
            self.write(output).1?;
            (output.file.clone(), lock(&self.appender.report).written)
        };
        self.sync_up_to(file, written)
    }

    /// From a mark: ends the present file, if there is one, and goes on in `next`, which has `len`
    /// bytes. `is_listed` says that the manifest has it. The old file is synced first, or a power
    /// cut could keep later writes and lose earlier ones. If that fails, nothing changes.
    pub fn switch_aof(
        &self,
        (path, file, len): (PathBuf, Arc<dyn AppendFile>, u64),
        is_listed: bool,
    ) -> io::Result<()> {
        let output = &mut *lock(&self.appender.output);
        let ended = self.write(output).1.and_then(|()| self.sync_file(output.file.clone()));
        if is_listed {
            ended?;
        }
        *output = Output { file: Some(file), unwritten: Vec::new() };
        self.reopen_buffer(true);
        self.update_report(|report| {
            (report.path, report.is_listed, report.last_size) = (Some(path), is_listed, len);
            report.has_sync_failed = false;
        });
        Ok(())
    }

    /// The manifest now lists the open file, after others of `earlier_size` bytes that hold all the
    /// history before it.
    pub fn on_aof_listed(&self, path: &Path, earlier_size: u64) {
        self.update_report(|report| {
            if report.path.as_deref() == Some(path) {
                report.size = earlier_size + report.last_size;
                (report.base_size, report.is_listed) = (report.size, true);
                if !report.has_sync_failed {
                    report.fault.take_if(|fault| matches!(fault, AofFault::Sync(_)));
                }
            }
        });
    }

    /// From a mark: closes a file that will never be listed. Any fault of the one before remains.
    pub fn abandon_aof(&self) {
        *lock(&self.appender.output) = Output::default();
        self.reopen_buffer(false);
        self.update_report(|report| (report.path, report.is_listed) = (None, false));
    }

    /// Whether a file that cannot be written has more waiting for it than is worth keeping.
    pub fn is_aof_hopeless(&self) -> bool {
        self.has_aof_fault() && self.unwritten_len() > UNWRITTEN_LIMIT
    }

    /// From a mark: drops what waits for such a file. The file stays a prefix of the history until a
    /// rewrite replaces it.
    pub fn give_up_aof(&self) {
        let output = &mut *lock(&self.appender.output);
        if !self.is_aof_hopeless() {
            return;
        }
        log::warn!("The append-only file gets no more writes until it has been rewritten");
        *output = Output::default();
        self.reopen_buffer(false);
        let end = self.lock().offsets();
        self.update_report(|report| {
            (report.path, report.is_listed, report.written) = (None, false, end);
            if let Some(AofFault::Write(cause)) = &report.fault {
                report.fault = Some(AofFault::Sync(cause.clone()));
            }
        });
    }

    pub fn unwritten_len(&self) -> u64 {
        let end = self.lock().aof.end;
        end.saturating_sub(lock(&self.appender.report).written.aof)
    }

    /// From a mark: syncs and closes the file.
    pub fn close_aof(&self) {
        let output = &mut *lock(&self.appender.output);
        _ = self.write(output).1.and_then(|()| self.sync_file(output.file.clone()));
        *output = Output::default();
        self.reopen_buffer(false);
        self.update_report(|report| {
            (report.path, report.is_listed, report.fault) = Default::default()
        });
    }

    pub fn aof_report(&self) -> AofReport {
        lock(&self.appender.report).clone()
    }

    #[inline]
    pub fn has_aof_fault(&self) -> bool {
        self.appender.has_fault.load(Ordering::Relaxed)
    }

    /// How much of the history would survive a power cut, if there is an append-only file.
    pub fn durable(&self) -> Option<Offsets> {
        let end = self.lock().offsets();
        let report = lock(&self.appender.report);
        // The stream also moves on by commands that write nothing.
        report.is_sound().then(|| if report.synced.aof >= end.aof { end } else { report.synced })
    }

    /// Also says up to where it tried.
    fn write(&self, Output { file, unwritten }: &mut Output) -> (u64, io::Result<()>) {
        let end = {
            let buffers = &mut *self.lock();
            match unwritten.is_empty() {
                true => std::mem::swap(unwritten, &mut buffers.aof.bytes),
                false => unwritten.append(&mut buffers.aof.bytes),
            }
            buffers.aof.twin_capacity = unwritten.capacity();
            buffers.offsets()
        };
        let mut rest = &unwritten[..];
        let outcome = file.as_ref().map_or(Ok(()), |file| file.write_all(&mut rest));
        let len = unwritten.len() - rest.len();
        unwritten.drain(..len);
        let kept = KEPT_CAPACITY.max(2 * unwritten.len());
        if unwritten.capacity() > kept {
            unwritten.shrink_to(kept);
            self.lock().aof.twin_capacity = unwritten.capacity();
        }
        self.update_report(|report| {
            report.size += len as u64;
            report.last_size += len as u64;
            match (&outcome, &report.fault) {
                (Err(error), None) => {
                    log::warn!("Cannot write to the append-only file: {error}");
                    report.fault = Some(AofFault::Write(error.to_string()));
                }
                (Ok(()), Some(AofFault::Write(_))) => {
                    log::warn!("The append-only file can be written again");
                    report.fault = None;
                }
                _ => {}
            }
            if outcome.is_ok() {
                report.written = end;
            }
        });
        (end.aof, outcome)
    }

    /// The caller holds the output.
    fn sync_file(&self, file: Option<Arc<dyn AppendFile>>) -> io::Result<()> {
        let written = lock(&self.appender.report).written;
        self.sync_up_to(file, written)
    }

    fn sync_up_to(&self, file: Option<Arc<dyn AppendFile>>, written: Offsets) -> io::Result<()> {
        let is_synced = lock(&self.appender.report).synced.aof >= written.aof;
        let outcome = file.filter(|_| !is_synced).map_or(Ok(()), |file| file.sync());
        self.update_report(|report| match &outcome {
            Ok(()) if written.aof >= report.synced.aof => report.synced = written,
            Ok(()) => {}
            Err(error) => {
                log::warn!("Cannot sync the append-only file: {error}");
                report.fault = Some(AofFault::Sync(error.to_string()));
                report.has_sync_failed = true;
            }
        });
        outcome
    }

    fn reopen_buffer(&self, is_open: bool) {
        self.extend(|Buffers { aof, .. }| {
            *aof = AofBuffer { is_open, end: aof.end, ..Default::default() }
        });
    }

    fn update_report(&self, change: impl FnOnce(&mut AofReport)) {
        let report = &mut *lock(&self.appender.report);
        change(report);
        if self.has_aof_fault() != report.fault.is_some() {
            self.appender.has_fault.store(report.fault.is_some(), Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::journal::History;

    struct Full;

    impl AppendFile for Full {
        fn write(&self, _: &[u8]) -> io::Result<usize> {
            Err(io::ErrorKind::StorageFull.into())
        }

        fn sync(&self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_file_that_is_given_up_takes_no_memory_and_needs_a_rewrite() {
        let (journal, command) = (Journal::new(History::new(String::new(), 0)), vec![0; 1 << 20]);
        journal.switch_aof(("file".into(), Arc::new(Full), 0), true).unwrap();
        let write = || {
            journal.extend(|buffers| {
                buffers.append(&[Record { db: 0, reach: Reach::AOF, command: &command }])
            });
            _ = journal.flush(false);
            journal.give_up_aof();
        };
        write();
        assert!(journal.aof_report().is_sound() && journal.unwritten_len() > 1 << 20);
        (0..100).for_each(|_| write());
        journal.retry_write().unwrap();
        assert_eq!((journal.buffered_bytes(), journal.unwritten_len()), (0, 0));
        assert!(!journal.aof_report().is_sound() && journal.has_aof_fault());
    }
}
