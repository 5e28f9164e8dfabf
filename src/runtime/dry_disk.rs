//! A file system that reads the real one, and says whether each write would be allowed without making it.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};

use super::disk::Files;
use crate::base::disk::{AppendFile, BulkFile, Disk};
use crate::base::sync::{Mutex, lock};

#[derive(Default)]
pub(super) struct DryDisk {
    /// The directories that would exist by now.
    created: Mutex<Vec<PathBuf>>,
}

impl DryDisk {
    fn may_write(&self, path: &Path) -> io::Result<()> {
        if lock(&self.created).iter().any(|created| path.parent() == Some(created)) {
            return Ok(());
        }
        may_write(path)
    }
}

/// Whether the file can be written to, or else created.
pub fn may_write(path: &Path) -> io::Result<()> {
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => Err(ErrorKind::IsADirectory.into()),
        Ok(_) => Ok(access(path, AccessFlags::W_OK)?),
        Err(error) if error.kind() == ErrorKind::NotFound => may_create(path),
        Err(error) => Err(error),
    }
}

/// Whether a name can be added to the directory of `path`.
pub(super) fn may_create(path: &Path) -> io::Result<()> {
    let directory = path.with_file_name(".");
    access(&directory, AccessFlags::W_OK | AccessFlags::X_OK)?;
    let space = statvfs(&directory)?;
    if space.blocks() > 0 && space.blocks_free() == 0 {
        return Err(ErrorKind::StorageFull.into());
    }
    Ok(())
}

/// Whether another file can be renamed to `path`, or to what that links to.
pub(super) fn may_replace(path: &Path) -> io::Result<()> {
    let path = fs::canonicalize(path).unwrap_or(path.into());
    if is_mounted_alone(&path) {
        return Err(io::Error::other("it is mounted by itself; mount its directory instead"));
    }
    may_create(&path)
}

/// As a container's volume of one file is. Nothing can be renamed to it.
pub(super) fn is_mounted_alone(path: &Path) -> bool {
    let path = fs::canonicalize(path).unwrap_or(path.into());
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let mut places = mounts.lines().filter_map(|mount| mount.split(' ').nth(4));
    places.any(|place| Path::new(&place.replace(r"\040", " ")) == path)
}

impl Disk for DryDisk {
    fn open(&self, path: &Path) -> io::Result<(Box<dyn Read>, u64)> {
        Files::default().open(path)
    }

    fn append_to(&self, path: &Path) -> io::Result<Arc<dyn AppendFile>> {
        self.may_write(path)?;
        Ok(Arc::new(Nowhere))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn BulkFile>> {
        self.may_write(path)?;
        Ok(Box::new(Nowhere))
    }

    fn truncate(&self, path: &Path, _: u64) -> io::Result<()> {
        self.may_write(path)
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn remove(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        if !path.exists() {
            may_create(path)?;
            lock(&self.created).push(path.into());
        }
        Ok(())
    }

    fn sync_directory(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }
}

struct Nowhere;

impl AppendFile for Nowhere {
    fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

impl BulkFile for Nowhere {
    fn write(&mut self, _: &[u8]) -> io::Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>, _: &[u8]) -> io::Result<()> {
        Ok(())
    }
}
