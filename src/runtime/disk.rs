//! The real file system.
#![expect(clippy::disallowed_types, reason = "this is where files are")]

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::direct::{CHUNK_LEN, DirectWriter};
use crate::base::disk::{AppendFile, BulkFile, Disk};

/// A buffered snapshot is synced whenever it has grown by this much, so that its dirty pages
/// neither fill memory nor hold up the append-only file's next sync.
const SYNC_STRIDE: u64 = 32 << 20;

pub(super) struct Files {
    /// Direct I/O goes through it.
    pub has_uring: bool,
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
        // A new file, in case the writer of one that was given up still has the old one open.
        _ = fs::remove_file(path);
        let (file, path) = (File::create(path)?, self.has_uring.then(|| path.into()));
        Ok(Box::new(LargeFile { file, path, direct: None, len: 0, chunk: Vec::new() }))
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

struct LargeFile {
    file: File,
    /// Where it is, if it may be written directly and that has not been tried yet.
    path: Option<PathBuf>,
    direct: Option<DirectWriter>,
    /// How much has been handed on, and the bytes after that.
    len: u64,
    chunk: Vec<u8>,
}

impl LargeFile {
    fn write_chunk(&mut self) -> io::Result<()> {
        if let Some(path) = self.path.take() {
            self.direct = DirectWriter::start(&self.file, &path);
        }
        let chunk = std::mem::replace(&mut self.chunk, Vec::with_capacity(CHUNK_LEN));
        let offset = self.len;
        self.len += chunk.len() as u64;
        match &self.direct {
            Some(direct) => {
                let failed = if direct.push(chunk) { None } else { self.direct.take() };
                failed.map_or(Ok(()), DirectWriter::finish)
            }
            None => {
                self.file.write_all_at(&chunk, offset)?;
                if self.len.is_multiple_of(SYNC_STRIDE) { self.file.sync_data() } else { Ok(()) }
            }
        }
    }
}

impl BulkFile for LargeFile {
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while let Some(filling) = bytes.split_off(..CHUNK_LEN - self.chunk.len()) {
            self.chunk.extend_from_slice(filling);
            self.write_chunk()?;
        }
        self.chunk.extend_from_slice(bytes);
        Ok(())
    }

    /// The two ends are not whole blocks, so they go through the cache.
    fn finish(self: Box<Self>, header: &[u8]) -> io::Result<()> {
        self.direct.map_or(Ok(()), DirectWriter::finish)?;
        self.file.write_all_at(&self.chunk, self.len)?;
        self.file.write_all_at(header, 0)?;
        self.file.sync_all()
    }
}
