//! What persistence needs from a file system: the kernel's in the server, and in tests one that
//! forgets whatever was not synced.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

/// No change to a directory is durable before [`Disk::sync_directory`].
pub trait Disk {
    /// A file's contents, and their length.
    fn open(&self, path: &Path) -> io::Result<(Box<dyn Read>, u64)>;

    /// Creates the file if it is missing.
    fn append_to(&self, path: &Path) -> io::Result<Arc<dyn AppendFile>>;

    /// Fails if the name is taken, since another server may be writing that file.
    fn create(&self, path: &Path) -> io::Result<Box<dyn BulkFile>>;

    /// The new length is durable on return.
    fn truncate(&self, path: &Path, len: u64) -> io::Result<()>;

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    fn remove(&self, path: &Path) -> io::Result<()>;

    /// The directory may exist already.
    fn create_directory(&self, path: &Path) -> io::Result<()>;

    fn sync_directory(&self, path: &Path) -> io::Result<()>;

    /// Durably puts a finished file in the place of another in its directory.
    fn install(&self, finished: &Path, path: &Path) -> io::Result<()> {
        self.rename(finished, path)?;
        self.sync_directory(path.parent().unwrap_or(path))
    }

    /// Replaces a small file in one step, by way of `temporary`.
    fn replace(&self, path: &Path, temporary: &Path, contents: &[u8]) -> io::Result<()> {
        let write = || {
            _ = self.remove(temporary);
            let file = self.append_to(temporary)?;
            file.write_all(&mut { contents })?;
            file.sync()?;
            // This frees a descriptor for the directory, which must open after the rename.
            drop(file);
            self.install(temporary, path)
        };
        write().inspect_err(|_| _ = self.remove(temporary))
    }
}

/// One thread may sync the file while another writes.
pub trait AppendFile: Send + Sync {
    fn write(&self, bytes: &[u8]) -> io::Result<usize>;

    fn sync(&self) -> io::Result<()>;

    /// On failure, `rest` is what was not written.
    fn write_all(&self, rest: &mut &[u8]) -> io::Result<()> {
        while !rest.is_empty() {
            match self.write(rest)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                len => *rest = &rest[len..],
            }
        }
        Ok(())
    }
}

/// A large file that is written once, from front to back. No write to it outlasts its drop.
pub trait BulkFile {
    /// Lets what is written stay in memory until [`Self::finish`].
    fn sync_only_at_end(&mut self) {}

    fn write(&mut self, bytes: &[u8]) -> io::Result<()>;

    /// Overwrites its first few bytes with `header`, and makes its contents durable.
    fn finish(self: Box<Self>, header: &[u8]) -> io::Result<()>;
}
