//! From what a client typed to a row of the table.

use super::Row;
use super::table::CommandTable;
use crate::control::acl::is_known_elsewhere;
use crate::engine::error::{CmdError, CmdResult};
use crate::protocol::resp::Args;

/// Four times as many places as there are commands, so that probes are short.
const PLACES: usize = 2048;
/// How much of a client's words an error repeats.
const ECHO_LIMIT: usize = 128;

#[derive(Debug, thiserror::Error)]
pub enum RenameError {
    #[error("rename-command: there is no command '{}'; correct or remove it", .0.escape_ascii())]
    Unknown(Vec<u8>),
    #[error("rename-command: '{}' is taken; choose another name", .0.escape_ascii())]
    Taken(Vec<u8>),
}

/// The commands by the names that they have in this server.
#[derive(Debug)]
pub struct Names {
    /// Lower-case names.
    named: Vec<(Vec<u8>, &'static Row)>,
    /// Open addressing over indexes into `named`. Clients cannot add to it, so it needs no seed.
    places: Box<[u16; PLACES]>,
    /// The names of up to eight letters that were first to their place, which are matched in one
    /// comparison.
    short: Box<[Option<(ShortName, &'static Row)>; PLACES]>,
}

impl Names {
    /// Applies `rename-command`: pairs of an old name and a new one, which is empty to remove it.
    pub fn new(table: &CommandTable, renames: &[(Vec<u8>, Vec<u8>)]) -> Result<Self, RenameError> {
        let mut named: Vec<_> = table.rows.iter().map(|row| (Vec::from(row.name), row)).collect();
        for (old, new) in renames {
            let index_of = |named: &[(Vec<u8>, _)], name: &[u8]| {
                named.iter().position(|(known, _)| known.eq_ignore_ascii_case(name))
            };
            let Some(index) = index_of(&named, old) else {
                if is_known_elsewhere(&old.to_ascii_lowercase()) {
                    continue;
                }
                return Err(RenameError::Unknown(old.clone()));
            };
            let (_, row) = named.remove(index);
            if index_of(&named, new).is_some() {
                return Err(RenameError::Taken(new.clone()));
            } else if !new.is_empty() {
                named.push((new.to_ascii_lowercase(), row));
            }
        }
        let mut places = Box::new([u16::MAX; PLACES]);
        for (index, (name, _)) in named.iter().enumerate() {
            let free = (first_place(name)..).find(|place| places[place % PLACES] == u16::MAX);
            places[free.expect("there are more places than commands") % PLACES] = index as u16;
        }
        let mut short = Box::new([None; PLACES]);
        for (name, row) in named.iter().filter(|(name, _)| name.iter().all(u8::is_ascii_lowercase))
        {
            ShortName::of(name)
                .inspect(|name| _ = short[name.place()].get_or_insert((*name, *row)));
        }
        Ok(Self { named, places, short })
    }

    /// The commands that have not been removed.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &'static Row> {
        self.named.iter().map(|(_, row)| *row)
    }

    #[inline(always)]
    pub fn find(&self, name: &[u8]) -> Option<&'static Row> {
        match ShortName::of(name).map(|name| (name, self.short[name.place()])) {
            Some((name, Some((known, row)))) if name == known => Some(row),
            _ => self.search(name),
        }
    }

    /// By a name such as `get` or `client|list`.
    pub fn find_full(&self, name: &[u8]) -> Option<&'static Row> {
        let mut parts = name.splitn(2, |byte| *byte == b'|');
        let row = self.find(parts.next()?)?;
        parts.next().map_or(Some(row), |name| row.subcommand(name))
    }

    #[inline(never)]
    fn search(&self, name: &[u8]) -> Option<&'static Row> {
        let mut place = first_place(name);
        loop {
            let (known, row) = self.named.get(usize::from(self.places[place % PLACES]))?;
            if known.len() == name.len()
                && known.iter().zip(name).all(|(known, byte)| *known == byte.to_ascii_lowercase())
            {
                return Some(row);
            }
            place += 1;
        }
    }

    /// The row of a command, or of its subcommand. `args` is not empty.
    #[inline(always)]
    pub fn resolve(&self, args: Args) -> CmdResult<&'static Row> {
        let row = self.find(args.at(0)).ok_or_else(|| unknown_command(args))?;
        match args.get(1) {
            Some(name) if !row.subcommands.is_empty() => {
                row.subcommand(name).ok_or_else(|| unknown_subcommand(args))
            }
            _ => Ok(row),
        }
    }
}

/// Both ends of a name, and its length. Setting bit 5 of each byte makes a letter lower case, and
/// makes nothing else a letter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct ShortName(u64, usize);

impl ShortName {
    #[inline(always)]
    fn of(name: &[u8]) -> Option<Self> {
        let ends = match *name {
            [a, b, c] => u64::from_le_bytes([a, b, c, 0, 0, 0, 0, 0]),
            _ if name.len() > 8 => return None,
            _ => {
                let word = |bytes: &[u8; 4]| u64::from(u32::from_le_bytes(*bytes));
                word(name.first_chunk()?) | word(name.last_chunk()?) << 32
            }
        };
        Some(Self(ends | 0x2020_2020_2020_2020, name.len()))
    }

    #[inline(always)]
    fn place(self) -> usize {
        (self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - PLACES.ilog2())) as usize
    }
}

#[inline]
fn first_place(name: &[u8]) -> usize {
    let [first, .., before_last, last] = *name else { return name.len() };
    let bytes = [first, name[name.len() / 2], before_last, last];
    let mixed = (u32::from_le_bytes(bytes) | 0x2020_2020).wrapping_add(name.len() as u32);
    (mixed.wrapping_mul(0x9e37_79b1) >> 21) as usize
}

/// As much of a word as Redis repeats, which treats it as a C string.
fn echoed(word: &[u8], limit: usize) -> &[u8] {
    let word = &word[..word.len().min(limit)];
    &word[..memchr::memchr(0, word).unwrap_or(word.len())]
}

#[cold]
fn unknown_command(args: Args) -> CmdError {
    let mut listed = Vec::new();
    for arg in args.slice(1..) {
        let Some(room @ 1..) = ECHO_LIMIT.checked_sub(listed.len()) else { break };
        listed.extend([b"'", echoed(arg, room), b"' "].concat());
    }
    let lead: &[u8] = if args.len() > 1 { b"', with args beginning with: " } else { b"'" };
    CmdError::joined(&[b"ERR unknown command '", echoed(args.at(0), ECHO_LIMIT), lead, &listed])
}

#[cold]
fn unknown_subcommand(args: Args) -> CmdError {
    let (name, command) = (echoed(args.at(1), ECHO_LIMIT), args[0].to_ascii_uppercase());
    CmdError::joined(&[b"ERR unknown subcommand '", name, b"'. Try ", &command, b" HELP."])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::table;

    #[test]
    fn every_command_is_found_in_any_case() {
        let names = Names::new(table(), &[]).unwrap();
        for row in table().rows {
            let found = names.find(row.name.to_uppercase().as_bytes());
            assert_eq!(found.map(|found| found.number), Some(row.number), "{}", row.name);
        }
        assert!(names.find(b"").is_none() && names.find(b"g\x05t").is_none());
    }

    #[test]
    fn a_renamed_command_loses_its_old_name() {
        let names =
            Names::new(table(), &[("GET".into(), "Fetch".into()), ("set".into(), Vec::new())])
                .unwrap();
        assert_eq!(names.find(b"fetch").map(|row| row.name), Some("get"));
        assert!(names.find(b"get").is_none() && names.find(b"set").is_none());
        assert!(Names::new(table(), &[("get".into(), "SET".into())]).is_err());
        assert!(Names::new(table(), &[("flushal".into(), Vec::new())]).is_err());
    }
}
