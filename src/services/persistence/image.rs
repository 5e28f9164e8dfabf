//! Makes the bytes of a snapshot out of the portions that shards send.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::base::UnixMillis;
use crate::control::Libraries;
use crate::engine::journal::Position;
use crate::engine::keyspace::{Portion, Recipe};
use crate::formats::aof;
use crate::formats::rdb::{self, Checksum, Version};
use crate::protocol::resp::client::write_command;
use crate::storage::heap::Exemption;

/// What a snapshot holds besides its keys.
#[derive(Debug, Clone)]
pub struct Contents {
    pub recipe: Recipe,
    pub redis_version: &'static str,
    pub time: UnixMillis,
    pub used_memory: usize,
    pub libraries: Libraries,
    /// By database: its keys, and how many of them have a deadline.
    pub sizes: BTreeMap<usize, (usize, usize)>,
    pub has_timed_fields: bool,
    pub is_aof_base: bool,
    /// As commands, it begins with its time.
    pub is_stamped: bool,
    pub position: Option<Position>,
}

/// Takes a snapshot's bytes, and may keep its job waiting.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> io::Result<()>;

/// Room for what an encoder gathers of a large value between two spills.
const SPILL_ROOM: usize = 640 << 10;

pub struct Image {
    recipe: Recipe,
    checksum: Checksum,
    len: u64,
    /// What the header says, and the least that the keys so far need.
    declared: Version,
    needed: Version,
}

impl Image {
    /// Writes all that comes before the keys.
    pub fn begin(contents: &Contents, sink: Sink) -> io::Result<Self> {
        // A header that has gone down a socket cannot be corrected, so it must suit the keys
        // already. Whoever has the types of a later version reads them under any header.
        let declared = if contents.has_timed_fields { Version::V12 } else { Version::V10 };
        let (checksum, needed) = Default::default();
        let mut image = Self { recipe: contents.recipe, checksum, len: 0, declared, needed };
        let mut out = Vec::new();
        if contents.recipe.as_commands {
            if contents.is_stamped {
                write!(out, "#TS:{}\r\n", contents.time.0 / 1000)?;
            }
            for source in contents.libraries.sources() {
                write_command(&mut out, &[b"FUNCTION", b"LOAD", source]);
            }
        } else {
            write_opening(&mut out, contents, declared);
        }
        image.emit(&out, sink).map(|()| image)
    }

    /// A whole snapshot of only the libraries.
    pub fn without_keys(contents: &Contents) -> io::Result<Vec<u8>> {
        let (contents, mut bytes) =
            (Contents { sizes: BTreeMap::new(), ..contents.clone() }, Vec::new());
        let image = Self::begin(&contents, &mut |opening| bytes.write_all(opening))?;
        let (header, ending, _) = image.amended_ends();
        Ok([&header, &bytes[header.len()..], &ending].concat())
    }

    pub fn add(&mut self, portion: Portion, sink: Sink) -> io::Result<()> {
        let (db, entry, usage) = match portion {
            Portion::Large { db, entry, usage, .. } => (db, entry, usage),
            Portion::Encoded { bytes, version, .. } => {
                self.needed = self.needed.max(version);
                return self.emit(&bytes, sink);
            }
        };
        let _exemption = Exemption::of(SPILL_ROOM);
        let (recipe, mut out, mut outcome) = (self.recipe, Vec::with_capacity(SPILL_ROOM), Ok(()));
        recipe.write_select(&mut out, db);
        let spill = |out: &mut Vec<u8>| {
            if outcome.is_ok() {
                outcome = self.emit(out, sink);
            }
            out.clear();
        };
        if recipe.as_commands {
            aof::write_entry_as_commands_with(&mut out, &entry, &recipe.options, spill);
        } else {
            let version = rdb::write_entry_with(&mut out, &entry, usage, &recipe.options, spill);
            self.needed = self.needed.max(version);
        }
        outcome.and_then(|()| self.emit(&out, sink))
    }

    /// The last bytes of a snapshot that is being sent.
    pub fn ending(&self) -> Vec<u8> {
        let mut out = Vec::new();
        if !self.recipe.as_commands {
            rdb::write_end(&mut out, self.checksum, &self.recipe.options);
        }
        out
    }

    /// The first and the last bytes of a file that has the lowest version that holds its keys, and
    /// the file's length.
    pub(super) fn amended_ends(&self) -> (Vec<u8>, Vec<u8>, u64) {
        let mut ending = self.ending();
        let len = self.len + ending.len() as u64;
        let Some(trailer) = ending.last_chunk_mut() else { return (Vec::new(), ending, len) };
        *trailer = rdb::amend_version(*trailer, len, self.declared, self.needed);
        (self.needed.header().into(), ending, len)
    }

    fn emit(&mut self, bytes: &[u8], sink: Sink) -> io::Result<()> {
        if self.recipe.options.checksum && !self.recipe.as_commands {
            self.checksum.update(bytes);
        }
        self.len += bytes.len() as u64;
        sink(bytes)
    }
}

fn write_opening(out: &mut Vec<u8>, contents: &Contents, version: Version) {
    rdb::write_header(out, version);
    let mut aux =
        |name, value: &dyn ToString| rdb::write_aux(out, name, value.to_string().as_bytes());
    aux("redis-ver", &contents.redis_version);
    aux("slotwise-ver", &env!("CARGO_PKG_VERSION"));
    aux("redis-bits", &usize::BITS);
    aux("ctime", &(contents.time.0 / 1000));
    aux("used-mem", &contents.used_memory);
    if let Some(Position { id, offset, db }) = &contents.position {
        aux("repl-stream-db", db);
        aux("repl-id", id);
        aux("repl-offset", offset);
    }
    aux("aof-base", &u8::from(contents.is_aof_base));
    for source in contents.libraries.sources() {
        rdb::write_function(out, source, &contents.recipe.options);
    }
    for (db, (keys, deadlines)) in &contents.sizes {
        rdb::write_select(out, *db);
        rdb::write_resize(out, *keys, *deadlines);
    }
}
