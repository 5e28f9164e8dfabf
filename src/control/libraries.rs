//! Function libraries, as source and names. Each interpreter builds them for itself at first use.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rpds::HashTrieMapSync;

use super::ShardUse;
use crate::base::fault::{Fault, injected};
use crate::base::hash::Seeded;

bitflags::bitflags! {
    /// What a script or a function declares about itself.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct ScriptFlags: u8 {
        const NO_WRITES = 1;
        const ALLOW_OOM = 1 << 1;
        const ALLOW_STALE = 1 << 2;
        const NO_CLUSTER = 1 << 3;
        const ALLOW_CROSS_SLOT_KEYS = 1 << 4;
    }
}

impl ScriptFlags {
    /// In the order of the bits.
    const NAMES: [&str; 5] =
        ["no-writes", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys"];

    pub fn named(name: &[u8]) -> Option<Self> {
        let bit = Self::NAMES.iter().position(|known| known.as_bytes() == name)?;
        Self::from_bits(1 << bit)
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.iter().map(|flag| Self::NAMES[flag.bits().ilog2() as usize])
    }

    /// Whether it is refused when memory is full.
    pub fn may_grow(self) -> bool {
        !self.intersects(Self::NO_WRITES | Self::ALLOW_OOM)
    }
}

/// What can be told of a script or a function without running it.
#[derive(Debug, Clone, Copy)]
pub struct ScriptFacts {
    pub flags: Option<ScriptFlags>,
    pub confinement: Confinement,
    /// It is best given every shard at once.
    pub is_wide: bool,
    /// It has no loop, or has run and was not busy the last time.
    pub ends_in_time: bool,
}

/// What keeps a script to the shards that it holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Confinement {
    /// It touches only the keys that its caller declares.
    Proved,
    /// Each of its calls is checked, and it is undone if one needs another shard.
    Checked,
    /// It keeps state in its interpreter, so it must hold them all.
    Impossible,
}

#[derive(Debug)]
pub struct Function {
    pub name: Box<[u8]>,
    pub description: Option<Box<[u8]>>,
    pub flags: ScriptFlags,
    pub shard_use: ShardUse,
}

impl Function {
    pub fn new(name: Box<[u8]>, description: Option<Box<[u8]>>, flags: ScriptFlags) -> Self {
        Self { name, description, flags, shard_use: ShardUse::default() }
    }
}

#[derive(Debug)]
pub struct Library {
    pub name: Box<[u8]>,
    pub source: Box<[u8]>,
    pub functions: Vec<Function>,
    /// Its functions touch only the keys that their callers declare, and keep no state.
    is_confined: bool,
    /// A call has changed something that outlasts it. Calls then use only the first shard's copy.
    keeps_state: AtomicBool,
}

impl Library {
    pub fn new(
        name: Box<[u8]>,
        source: Box<[u8]>,
        functions: Vec<Function>,
        is_confined: bool,
    ) -> Self {
        Self { name, source, functions, is_confined, keeps_state: false.into() }
    }

    /// The caller holds every shard, which orders this before every later call.
    pub fn note_state(&self) {
        self.keeps_state.store(!injected(Fault::LibraryStatePerShard), Relaxed);
    }

    pub fn facts(&self, function: usize) -> ScriptFacts {
        let Function { flags, shard_use, .. } = &self.functions[function];
        let keeps_state = self.keeps_state.load(Relaxed);
        let confinement = match (self.is_confined, keeps_state) {
            (true, _) => Confinement::Proved,
            (false, false) => Confinement::Checked,
            (false, true) => Confinement::Impossible,
        };
        ScriptFacts {
            flags: Some(*flags),
            confinement,
            is_wide: keeps_state || shard_use.is_wide(),
            ends_in_time: shard_use.ends_in_time(),
        }
    }
}

/// A change to a copy shares all but one path of the trie with the original.
type SharedMap<V> = HashTrieMapSync<Box<[u8]>, V, Seeded>;

/// A copy is cheap, and so is a change to a copy.
#[derive(Debug, Clone, Default)]
pub struct Libraries {
    by_name: SharedMap<Arc<Library>>,
    /// By name in lower case: each function's library, and its index there.
    functions: SharedMap<(Arc<Library>, usize)>,
    source_bytes: usize,
}

impl Libraries {
    pub fn get(&self, name: &[u8]) -> Option<&Arc<Library>> {
        self.by_name.get(name)
    }

    /// A function's library, and its index there.
    #[inline]
    pub fn function(&self, name: &[u8]) -> Option<&(Arc<Library>, usize)> {
        match name.iter().any(u8::is_ascii_uppercase) {
            true => self.functions.get(&*name.to_ascii_lowercase()),
            false => self.functions.get(name),
        }
    }

    /// In order of name.
    pub fn all(&self) -> Vec<&Arc<Library>> {
        let mut all: Vec<_> = self.by_name.values().collect();
        all.sort_unstable_by_key(|library| &library.name);
        all
    }

    /// What a snapshot stores of them.
    pub fn sources(&self) -> impl Iterator<Item = &[u8]> {
        self.all().into_iter().map(|library| &*library.source)
    }

    pub fn library_count(&self) -> usize {
        self.by_name.size()
    }

    pub fn function_count(&self) -> usize {
        self.functions.size()
    }

    pub fn source_bytes(&self) -> usize {
        self.source_bytes
    }

    /// Neither its name nor any of its functions' may be taken.
    pub fn add(&mut self, library: &Arc<Library>) {
        for (index, function) in library.functions.iter().enumerate() {
            let name = function.name.to_ascii_lowercase();
            self.functions.insert_mut(name.into(), (Arc::clone(library), index));
        }
        self.by_name.insert_mut(library.name.clone(), Arc::clone(library));
        self.source_bytes += library.source.len();
    }

    /// Whether there was such a library.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        let Some(library) = self.get(name).cloned() else { return false };
        self.by_name.remove_mut(name);
        for function in &library.functions {
            self.functions.remove_mut(&*function.name.to_ascii_lowercase());
        }
        self.source_bytes -= library.source.len();
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn library(number: usize) -> Arc<Library> {
        let name = Box::<[u8]>::from(format!("Name{number}").as_bytes());
        let function = Function::new(name.clone(), None, ScriptFlags::empty());
        Arc::new(Library::new(name, [0].into(), vec![function], true))
    }

    #[test]
    fn a_change_to_a_copy_copies_no_other_library() {
        let (all, mut original) = (Vec::from_iter((0..5000).map(library)), Libraries::default());
        all.iter().for_each(|library| original.add(library));
        let references = || all.iter().map(Arc::strong_count).sum::<usize>();
        let (before, mut copy) = (references(), original.clone());
        copy.add(&library(5000));
        assert!(copy.remove(b"Name7"));
        assert_eq!(references(), before);
        let has = |libraries: &Libraries| {
            ["name7", "NAME5000"].map(|it| libraries.function(it.as_bytes()).is_some())
        };
        assert_eq!((has(&original), has(&copy)), ([true, false], [false, true]));
    }
}
