//! The names of the files that make up an append-only file, and its manifest on disk.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;

use crate::base::disk::Disk;
use crate::control::Config;
use crate::formats::aof::{Manifest, Part};

pub struct AofDirectory<'a> {
    disk: &'a dyn Disk,
    path: PathBuf,
    /// What the name of each file starts with.
    stem: OsString,
}

impl<'a> AofDirectory<'a> {
    pub fn new(disk: &'a dyn Disk, config: &Config) -> Self {
        let stem = config.appendfilename.clone().into();
        Self { disk, path: config.dir.join(&config.appenddirname), stem }
    }

    pub fn create(&self) -> io::Result<()> {
        self.disk.create_directory(&self.path)?;
        self.disk.sync_directory(self.path.parent().unwrap_or(&self.path))
    }

    pub(super) fn path_of(&self, part: &Part) -> PathBuf {
        self.path.join(&part.name)
    }

    pub(super) fn manifest_path(&self) -> PathBuf {
        self.path.join(self.name("", ".manifest"))
    }

    pub(super) fn read_manifest(&self) -> io::Result<Option<Manifest>> {
        let mut text = Vec::new();
        match self.disk.open(&self.manifest_path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?.0.read_to_end(&mut text)?,
        };
        Manifest::parse(&text)
            .map(Some)
            .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
    }

    /// The contents of the files that it lists must be durable already.
    pub(super) fn write_manifest(&self, manifest: &Manifest) -> io::Result<()> {
        // Their names first, or a power cut could keep the manifest and lose a file.
        self.disk.sync_directory(&self.path)?;
        let temporary = self.path.join(self.name("temp-", ".manifest"));
        self.disk.replace(&self.manifest_path(), &temporary, manifest.to_string().as_bytes())
    }

    pub(super) fn next_base(&self, manifest: &Manifest, is_rdb: bool) -> Part {
        let suffix = if is_rdb { "base.rdb" } else { "base.aof" };
        self.part_after(manifest, manifest.base.as_ref(), suffix)
    }

    pub(super) fn next_increment(&self, manifest: &Manifest) -> Part {
        self.part_after(manifest, manifest.increments.last(), "incr.aof")
    }

    /// Writes the manifest without its history, and deletes the files of that.
    pub(super) fn write_without_history(&self, mut manifest: Manifest) -> io::Result<()> {
        let history = std::mem::take(&mut manifest.history);
        self.write_manifest(&manifest)?;
        for part in history {
            if manifest.parts().all(|kept| kept.name != part.name) {
                _ = self.disk.remove(&self.path_of(&part));
            }
        }
        Ok(())
    }

    /// It takes no name that the manifest has as history.
    fn part_after(&self, manifest: &Manifest, last: Option<&Part>, kind: &str) -> Part {
        let part = |seq| Part { name: self.name("", &format!(".{seq}.{kind}")), seq };
        let is_free = |part: &Part| manifest.history.iter().all(|old| old.name != part.name);
        (last.map_or(1, |last| last.seq + 1)..).map(part).find(is_free).expect("a history ends")
    }

    fn name(&self, prefix: &str, suffix: &str) -> OsString {
        [prefix.as_ref(), &*self.stem, suffix.as_ref()].join(OsStr::new(""))
    }
}
