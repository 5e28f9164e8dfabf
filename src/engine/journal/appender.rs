//! Writes the history to the append-only file, and knows how much of it is durable.
//!
//! Only jobs come here, so no core waits for the disk. The writer takes all that has been committed
//! at once, which is the group commit.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use atomic_waker::AtomicWaker;
use futures_channel::oneshot;

use super::Journal;
use super::aof_buffer::{Change, NextFile, Offsets};
use crate::base::ShardSet;
use crate::base::disk::AppendFile;
use crate::base::sync::{AtomicBool, Mutex, Ordering, lock};

/// More than this is not kept from one write to the next.
const KEPT_CAPACITY: usize = 1 << 20;
/// How much of its primary's stream a replica keeps for a file that cannot be written.
const UNWRITTEN_LIMIT: u64 = 32 << 20;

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
    writer: AtomicWaker,
    has_fault: AtomicBool,
}

#[derive(Default)]
struct Output {
    file: Option<Arc<dyn AppendFile>>,
    unwritten: Vec<u8>,
}

impl Journal {
    /// It is woken whenever [`Self::needs_flush`] becomes true.
    pub fn writer(&self) -> &AtomicWaker {
        &self.appender.writer
    }

    pub fn needs_flush(&self) -> bool {
        let aof = &self.lock().aof;
        aof.end > self.release.offset() || !aof.sealed.is_empty()
    }

    /// Writes all that has been committed, perhaps syncs it, and gives the cores to wake. Unless it
    /// was to be synced, a failure does not hold replies back: further writes are refused instead.
    pub fn flush(&self, syncs: impl FnOnce() -> bool) -> io::Result<ShardSet> {
        let output = &mut *lock(&self.appender.output);
        let ((end, position), outcome) = self.write(output);
        if syncs() {
            outcome.and_then(|()| self.sync_file(output.file.clone()))?;
        }
        let buffers = self.lock();
        // Later rounds may have had nothing for the file.
        self.release.advance(end, if buffers.aof.end == end { buffers.position } else { position });
        drop(buffers);
        Ok(self.release.take_sleepers())
    }

    /// Writes all that has been committed, even if that has failed before. Any change of the file
    /// that a mark has asked for has then been made.
    pub fn catch_up(&self) -> io::Result<()> {
        self.write(&mut lock(&self.appender.output)).1
    }

    /// Makes all that has been committed durable. The writer can go on meanwhile.
    pub fn sync(&self) -> io::Result<()> {
        let (file, written) = {
            let output = &mut *lock(&self.appender.output);
            self.write(output).1?;
            (output.file.clone(), lock(&self.appender.report).written)
        };
        self.sync_up_to(file, written)
    }

    /// From a mark: ends the present file, if there is one, and goes on in `next`. The old file is
    /// synced first, or a power cut could keep later writes and lose earlier ones. If that fails
    /// and `next` is listed, the old file stays in use.
    pub fn switch_aof(&self, next: NextFile) -> impl Future<Output = io::Result<()>> + use<> {
        let (sender, receiver) = oneshot::channel();
        self.seal(Change::Switch(next, sender));
        async { receiver.await.map_err(io::Error::other)? }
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
        self.seal(Change::Abandon);
    }

    /// Whether a file that cannot be written has more waiting for it than is worth keeping.
    pub fn is_aof_hopeless(&self) -> bool {
        self.has_aof_fault() && self.unwritten_len() > UNWRITTEN_LIMIT
    }

    /// From a mark: drops what waits for such a file. The file stays a prefix of the history until a
    /// rewrite replaces it.
    pub fn give_up_aof(&self) {
        if self.is_aof_hopeless() {
            self.seal(Change::GiveUp);
        }
    }

    pub fn unwritten_len(&self) -> u64 {
        let end = self.lock().aof.end;
        end.saturating_sub(lock(&self.appender.report).written.aof)
    }

    /// From a mark: syncs and closes the file.
    pub fn close_aof(&self) {
        self.seal(Change::Close);
    }

    pub fn aof_report(&self) -> AofReport {
        let is_open = self.lock().aof.is_open;
        let report = lock(&self.appender.report).clone();
        AofReport { is_listed: report.is_listed && is_open, ..report }
    }

    #[inline]
    pub fn has_aof_fault(&self) -> bool {
        self.appender.has_fault.load(Ordering::Relaxed)
    }

    /// How much of the history would survive a power cut, if there is an append-only file.
    pub fn durable(&self) -> Option<Offsets> {
        let end = Some(self.lock()).filter(|buffers| buffers.aof.is_open)?.offsets();
        let report = lock(&self.appender.report);
        // The stream also moves on by commands that write nothing.
        report.is_sound().then(|| if report.synced.aof >= end.aof { end } else { report.synced })
    }

    fn seal(&self, change: Change) {
        let mut buffers = self.lock();
        let end = buffers.offsets();
        buffers.aof.seal(end, change);
        drop(buffers);
        self.appender.writer.wake();
    }

    /// Also says up to which offset, and which position of the log, it tried.
    fn write(&self, output: &mut Output) -> ((u64, u64), io::Result<()>) {
        loop {
            let mut buffers = self.lock();
            if let Some((bytes, end, change)) = buffers.aof.sealed.pop_front() {
                drop(buffers);
                output.unwritten.extend(bytes);
                self.change_file(output, end, change);
                continue;
            }
            match output.unwritten.is_empty() {
                true => std::mem::swap(&mut output.unwritten, &mut buffers.aof.bytes),
                false => output.unwritten.append(&mut buffers.aof.bytes),
            }
            buffers.aof.twin_capacity = output.unwritten.capacity();
            let (end, position) = (buffers.offsets(), buffers.position);
            drop(buffers);
            return ((end.aof, position), self.write_out(output, end));
        }
    }

    /// `output` has all that is for its file, up to `end`.
    fn change_file(&self, output: &mut Output, end: Offsets, change: Change) {
        let mut finish =
            || self.write_out(output, end).and_then(|()| self.sync_file(output.file.clone()));
        let file = match change {
            Change::Switch(NextFile { path, file, len, is_listed }, done) => {
                if let (ended @ Err(_), true) = (finish(), is_listed) {
                    _ = done.send(ended);
                    return;
                }
                self.update_report(|report| {
                    (report.path, report.is_listed, report.last_size) =
                        (Some(path), is_listed, len);
                    report.has_sync_failed = false;
                });
                _ = done.send(Ok(()));
                Some(file)
            }
            Change::Close => {
                _ = finish();
                self.update_report(|it| (it.path, it.is_listed, it.fault) = Default::default());
                None
            }
            Change::Abandon => {
                self.update_report(|report| (report.path, report.is_listed) = (None, false));
                None
            }
            Change::GiveUp => {
                log::warn!("The append-only file gets no more writes until it has been rewritten");
                self.update_report(|report| {
                    (report.path, report.is_listed, report.written) = (None, false, end);
                    let cause =
                        report.fault.take().map(|(AofFault::Write(it) | AofFault::Sync(it))| it);
                    report.fault = Some(AofFault::Sync(cause.unwrap_or_default()));
                });
                None
            }
        };
        *output = Output { file, unwritten: Vec::new() };
    }

    fn write_out(&self, Output { file, unwritten }: &mut Output, end: Offsets) -> io::Result<()> {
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
        outcome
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
    use crate::engine::journal::{Batch, History, Reach, Record};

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
    fn a_closed_file_vouches_for_nothing_even_before_the_writer_gets_to_it() {
        let journal = Journal::new(History::new(String::new(), 0));
        let file = NextFile { path: "file".into(), file: Arc::new(Full), len: 0, is_listed: true };
        drop(journal.switch_aof(file));
        journal.catch_up().unwrap();
        assert!(journal.aof_report().is_sound() && journal.durable().is_some());
        journal.close_aof();
        assert!(!journal.aof_report().is_sound());
        assert_eq!(journal.durable(), None);
    }

    #[test]
    fn a_file_that_is_given_up_takes_no_memory_and_needs_a_rewrite() {
        let (journal, command) = (Journal::new(History::new(String::new(), 0)), vec![0; 1 << 20]);
        let file = NextFile { path: "file".into(), file: Arc::new(Full), len: 0, is_listed: true };
        drop(journal.switch_aof(file));
        let mut batch = Batch::default();
        batch.add([Record { db: 0, reach: Reach::AOF, command: &command }].into_iter());
        let write = || {
            journal.extend(0, |buffers| buffers.append(&batch));
            _ = journal.flush(|| false);
            journal.give_up_aof();
        };
        write();
        assert!(journal.aof_report().is_sound() && journal.unwritten_len() > 1 << 20);
        (0..100).for_each(|_| write());
        journal.catch_up().unwrap();
        assert_eq!((journal.buffered_bytes(), journal.unwritten_len()), (0, 0));
        assert!(!journal.aof_report().is_sound() && journal.has_aof_fault());
    }
}
