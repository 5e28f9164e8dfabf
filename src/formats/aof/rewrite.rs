//! The commands that build a key from nothing, for `aof-use-rdb-preamble no`.

use crate::storage::codec::{CommandWriter, Output};
use crate::storage::table::Entry;
use crate::storage::types::{self, SaveOptions};

pub fn write_entry_as_commands(out: &mut Vec<u8>, entry: &Entry, options: &SaveOptions) {
    write_entry_as_commands_with(out, entry, options, |_| {});
}

/// Between commands, and within a long word, `spill` may take the bytes out of `out` whenever that
/// has 256 KB or more.
pub fn write_entry_as_commands_with(
    out: &mut Vec<u8>,
    entry: &Entry,
    options: &SaveOptions,
    mut spill: impl FnMut(&mut Vec<u8>),
) {
    let out = Output::new(out, false).spilling(&mut spill);
    let mut commands = CommandWriter { out, key: entry.key() };
    (types::descriptor(entry).rewrite)(entry, &mut commands, options);
    if let Some(deadline) = entry.deadline() {
        commands.command("PEXPIREAT", &[itoa::Buffer::new().format(deadline.0).as_bytes()]);
    }
}
