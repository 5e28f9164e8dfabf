//! The real file system.
#![expect(clippy::disallowed_types, reason = "this is where files are")]

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use crate::base::disk::{AppendFile, BulkFile, Disk};

/// A buffered snapshot is synced whenever it has grown by this much, so that its dirty pages
/// neither fill memory nor hold up the append-only file's next sync.
const SYNC_STRIDE: usize = 32 << 20;

pub(super) struct Files;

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
        Ok(Box::new(Buffered { file: File::create(path)?, unsynced: 0 }))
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
        File::open(path)?.sync_all()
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

struct Buffered {
    file: File,
    unsynced: usize,
}

impl BulkFile for Buffered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        Write::write_all(&mut self.file, bytes)?;
        self.unsynced += bytes.len();
        if self.unsynced >= SYNC_STRIDE {
            self.unsynced = 0;
            self.file.sync_data()?;
        }
        Ok(())
    }

    fn finish(self: Box<Self>, header: &[u8]) -> io::Result<()> {
        self.file.write_all_at(header, 0)?;
        self.file.sync_all()
    }
}
