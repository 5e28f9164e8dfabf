//! A disk that can lose power, and then keeps any part of what was not synced.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;

use crate::base::disk::{AppendFile, BulkFile, Disk};
use crate::base::sync::{Mutex, lock};

#[derive(Clone, Default)]
pub(super) struct SimulatedDisk(Arc<Mutex<State>>);

#[derive(Clone, Default)]
struct State {
    files: Vec<File>,
    /// Directories have no file.
    names: BTreeMap<PathBuf, Option<usize>>,
    durable_names: BTreeMap<PathBuf, Option<usize>>,
    /// The disk as it was before each of its latest changes.
    moments: Vec<State>,
    keeps_moments: bool,
    is_full: bool,
    fails_syncs: bool,
}

#[derive(Clone, Default)]
struct File {
    bytes: Vec<u8>,
    synced: usize,
    /// A sync has failed, and the bytes from here on will never reach the disk.
    lost_from: Option<usize>,
}

impl SimulatedDisk {
    pub(super) fn set_full(&self, is_full: bool) {
        lock(&self.0).is_full = is_full;
    }

    pub(super) fn fail_syncs(&self, fails: bool) {
        lock(&self.0).fails_syncs = fails;
    }

    /// Every state that it has been in since the last call, the present one last.
    pub(super) fn take_moments(&self) -> Vec<Self> {
        let state = &mut *lock(&self.0);
        state.keeps_moments = true;
        let earlier = std::mem::take(&mut state.moments);
        earlier
            .into_iter()
            .chain([state.clone()])
            .map(|state| Self(Arc::new(state.into())))
            .collect()
    }

    /// What is left after a power cut now.
    pub(super) fn after_power_cut(&self, rng: &mut Rng) -> Self {
        let State { files, names, durable_names, .. } = &*lock(&self.0);
        let mut kept = durable_names.clone();
        // Each change to a name may have reached the disk, whatever became of the others.
        for path in names.keys().chain(durable_names.keys()).filter(|_| rng.bool()) {
            match names.get(path) {
                Some(file) => kept.insert(path.clone(), *file),
                None => kept.remove(path),
            };
        }
        let is_reachable = |path: &Path| {
            path.parent().is_none_or(|it| it.parent().is_none() || kept.contains_key(it))
        };
        let names: BTreeMap<_, _> =
            kept.clone().into_iter().filter(|(path, _)| is_reachable(path)).collect();
        let damage = |File { bytes, synced, lost_from }: &File| {
            let len = rng.usize(*synced..=bytes.len()).min(lost_from.unwrap_or(usize::MAX));
            let mut kept = bytes[..len].to_vec();
            // The length can reach the disk ahead of the bytes.
            kept.resize(if rng.u8(..4) == 0 { bytes.len() } else { len }, 0);
            File { synced: kept.len(), bytes: kept, lost_from: None }
        };
        let files = files.iter().map(damage).collect();
        Self(Arc::new(
            State { files, durable_names: names.clone(), names, ..State::default() }.into(),
        ))
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> io::Result<T>) -> io::Result<T> {
        let state = &mut *lock(&self.0);
        if state.keeps_moments {
            let mut moments = std::mem::take(&mut state.moments);
            moments.push(state.clone());
            state.moments = moments;
        }
        change(state)
    }

    fn handle(&self, path: &Path) -> io::Result<Handle> {
        self.change(|state| {
            let file = state.file(path).unwrap_or_else(|_| {
                state.files.push(File::default());
                state.files.len() - 1
            });
            state.names.insert(path.into(), Some(file));
            Ok(Handle { disk: self.clone(), file })
        })
    }
}

impl State {
    fn file(&self, path: &Path) -> io::Result<usize> {
        self.names.get(path).copied().flatten().ok_or(ErrorKind::NotFound.into())
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path) -> io::Result<(Box<dyn Read>, u64)> {
        let state = lock(&self.0);
        let bytes = &state.files[state.file(path)?].bytes;
        Ok((Box::new(io::Cursor::new(bytes.clone())), bytes.len() as u64))
    }

    fn append_to(&self, path: &Path) -> io::Result<Arc<dyn AppendFile>> {
        Ok(Arc::new(self.handle(path)?))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn BulkFile>> {
        if lock(&self.0).file(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        Ok(Box::new(self.handle(path)?))
    }

    fn truncate(&self, path: &Path, len: u64) -> io::Result<()> {
        self.change(|state| {
            let file = state.file(path)?;
            state.files[file].bytes.truncate(len as usize);
            state.files[file].synced = len as usize;
            Ok(())
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change(|state| {
            let file = state.names.remove(from).ok_or(ErrorKind::NotFound)?;
            state.names.insert(to.into(), file);
            Ok(())
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.change(|state| state.names.remove(path).map(drop).ok_or(ErrorKind::NotFound.into()))
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        self.change(|state| {
            state.names.insert(path.into(), None);
            Ok(())
        })
    }

    fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        self.change(|State { names, durable_names, .. }| {
            durable_names.retain(|path, _| path.parent() != Some(directory));
            let inside = names.iter().filter(|(path, _)| path.parent() == Some(directory));
            durable_names.extend(inside.map(|(path, file)| (path.clone(), *file)));
            Ok(())
        })
    }
}

struct Handle {
    disk: SimulatedDisk,
    file: usize,
}

impl AppendFile for Handle {
    fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        self.disk.change(|state| {
            // A full disk takes part of a write before it refuses the rest.
            let len = if state.is_full { bytes.len().saturating_sub(3) } else { bytes.len() };
            state.files[self.file].bytes.extend_from_slice(&bytes[..len]);
            if len == 0 { Err(ErrorKind::StorageFull.into()) } else { Ok(len) }
        })
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.change(|state| {
            let file = &mut state.files[self.file];
            if state.fails_syncs {
                file.lost_from.get_or_insert(file.synced);
                return Err(io::Error::other("Input/output error"));
            }
            file.synced = file.bytes.len();
            Ok(())
        })
    }
}

impl BulkFile for Handle {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(&mut { bytes })
    }

    fn finish(self: Box<Self>, header: &[u8]) -> io::Result<()> {
        lock(&self.disk.0).files[self.file].bytes[..header.len()].copy_from_slice(header);
        self.sync()
    }
}
