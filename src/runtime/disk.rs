//! The real file system.
#![expect(clippy::disallowed_types, reason = "this is where files are")]

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::direct::DirectWriter;
use super::large_file::{LargeFile, Unfinished};
use crate::base::disk::{AppendFile, BulkFile, Disk};

#[derive(Default)]
pub(super) struct Files {
    direct: OnceLock<DirectWriter>,
    pub unfinished: Unfinished,
}

impl Files {
    /// Until this is called, or if it fails, large files go through the page cache.
    pub(super) fn start_direct_io(&self) {
        match DirectWriter::start() {
            Ok(writer) => _ = self.direct.set(writer),
            Err(error) => log::info!("Snapshots will be written without direct I/O: {error}"),
        }
    }
}

/// Makes the changes to a directory's entries durable, where its file system has a way to.
pub fn sync_directory(path: &Path) -> io::Result<()> {
    match File::open(path)?.sync_all() {
        // Some network and FUSE file systems have none.
        Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EBADF)) => Ok(()),
        outcome => outcome,
    }
}

impl Disk for Files {
    fn open(&self, path: &Path) -> io::Result<(Box<dyn Read>, u64)> {
        let file = File::open(path)?;
        let len = file.metadata()?.len();
        Ok((Box::new(file), len))
    }

    fn append_to(&self, path: &Path) -> io::Result<Arc<dyn AppendFile>> {
        Ok(Arc::new(File::options().append(true).create(true).open(path)?))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn BulkFile>> {
        Ok(Box::new(LargeFile::create(path, self.direct.get().cloned(), &self.unfinished)?))
    }

    fn truncate(&self, path: &Path, len: u64) -> io::Result<()> {
        let file = File::options().write(true).open(path)?;
        file.set_len(len)?;
        file.sync_all()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path)
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        sync_directory(path)
    }
}

impl AppendFile for File {
    fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        Write::write(&mut { self }, bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

#[test]
fn a_directory_that_cannot_be_synced_is_no_failure() {
    let refusal = File::open("/proc").unwrap().sync_all().unwrap_err();
    assert_eq!(refusal.raw_os_error(), Some(libc::EINVAL));
    assert!(sync_directory("/proc".as_ref()).is_ok());
    assert!(sync_directory("/proc/no such directory".as_ref()).is_err());
}
