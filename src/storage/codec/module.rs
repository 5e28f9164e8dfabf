//! The values of Redis's modules: an ID, fields that each start with their kind, and an end.
//!
//! The ID has nine characters of six bits that name the type, and ten bits for its encoding's version.

use super::{Cause, Input, Output, Source, Text};

const END: u64 = 0;
const SIGNED: u64 = 1;
const UNSIGNED: u64 = 2;
const FLOAT: u64 = 3;
const DOUBLE: u64 = 4;
const STRING: u64 = 5;

const ALPHABET: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
const VERSION_BITS: u32 = 10;

/// The ID of a type in one version of its encoding.
pub fn id(name: &str, version: u64) -> u64 {
    let digit = |byte| memchr::memchr(byte, ALPHABET).expect("a module type has a valid name");
    name.bytes().fold(0, |id, byte| id << 6 | digit(byte) as u64) << VERSION_BITS | version
}

pub fn name(id: u64) -> String {
    (0..9).map(|index| char::from(ALPHABET[(id >> (58 - 6 * index)) as usize & 63])).collect()
}

pub fn version(id: u64) -> u64 {
    id % (1 << VERSION_BITS)
}

/// Passes over any module's value, and returns its ID.
pub fn skip(from: &mut impl Source) -> Result<u64, Cause> {
    let id = from.length()?;
    skip_fields(from).map(|()| id)
}

pub fn skip_fields(from: &mut impl Source) -> Result<(), Cause> {
    loop {
        match from.length()? {
            END => return Ok(()),
            SIGNED | UNSIGNED => from.skip_lengths(1)?,
            FLOAT => from.skip(4)?,
            DOUBLE => from.skip(8)?,
            STRING => from.skip_string()?,
            _ => return Err(Cause::Corrupt("a module's value has an unknown kind of field")),
        }
    }
}

/// The fields of a value that is being read.
pub struct Reader<'a> {
    pub input: Input<'a>,
    pub version: u64,
    /// What errors call the value.
    pub noun: &'static str,
}

impl<'a> Reader<'a> {
    pub fn unsigned(&mut self) -> Result<u64, Cause> {
        self.field(UNSIGNED)?.length()
    }

    pub fn double(&mut self) -> Result<f64, Cause> {
        self.field(DOUBLE)?.array().map(f64::from_le_bytes)
    }

    pub fn string(&mut self) -> Result<Text<'a>, Cause> {
        self.field(STRING)?.string()
    }

    pub fn end(mut self) -> Result<(), Cause> {
        self.field(END).map(drop)
    }

    fn field(&mut self, kind: u64) -> Result<&mut Input<'a>, Cause> {
        let is_expected = self.input.length()? == kind;
        is_expected.then_some(&mut self.input).ok_or(Cause::WrongModuleField(self.noun))
    }
}

/// The fields of a value that is being written.
pub struct Writer<'o, 'a>(pub &'o mut Output<'a>);

impl<'a> Writer<'_, 'a> {
    pub fn unsigned(&mut self, number: u64) {
        self.field(UNSIGNED).length(number);
    }

    pub fn double(&mut self, number: f64) {
        self.field(DOUBLE).raw(&number.to_le_bytes());
    }

    /// One string of `len` bytes.
    pub fn string<'p>(&mut self, pieces: impl Iterator<Item = &'p [u8]> + Clone, len: usize) {
        self.field(STRING).string_of(pieces, len);
    }

    pub fn end(mut self) {
        self.field(END);
    }

    fn field(&mut self, kind: u64) -> &mut Output<'a> {
        self.0.spill_if_long();
        self.0.length(kind);
        self.0
    }
}
