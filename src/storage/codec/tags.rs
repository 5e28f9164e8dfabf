//! The header of a file, and the bytes that say what a record holds.

use std::fmt;

use super::Cause;

pub const HEADER_LEN: usize = 9;

const NEWEST_REDIS: u16 = 14;
const VALKEY: u16 = 80;

/// A version of the format that slotwise writes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    #[default]
    V10 = 10,
    /// Has the time at which a stream's consumer was last active.
    V11,
    /// Has deadlines of hash fields.
    V12,
    /// Has a stream's idempotent producers.
    V13,
    /// Has pending entries that no consumer owns.
    V14,
}

impl Version {
    /// The lowest that has the encoding `tag`.
    #[inline]
    pub fn of_tag(tag: u8) -> Self {
        match tag {
            tag::STREAM_ACTIVITY => Self::V11,
            tag::TIMED_HASH => Self::V12,
            tag::STREAM_PRODUCERS => Self::V13,
            tag::STREAM_UNOWNED => Self::V14,
            _ => Self::V10,
        }
    }

    pub fn header(self) -> [u8; HEADER_LEN] {
        let mut header = *b"REDIS0010";
        header[HEADER_LEN - 1] += self as u8 - 10;
        header
    }
}

/// Whose numbering a file or a payload follows. The two have given type 22 different meanings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Redis(u16),
    Valkey,
}

impl Dialect {
    pub fn of_header(header: &[u8]) -> Result<Self, Cause> {
        let digits = header.strip_prefix(b"REDIS").or_else(|| header.strip_prefix(b"VALKEY"));
        let digits = digits.filter(|digits| digits.iter().all(u8::is_ascii_digit));
        let digits = digits.ok_or(Cause::Corrupt("the file does not start as an RDB file does"))?;
        let number = digits.iter().fold(0, |number, digit| number * 10 + u16::from(digit - b'0'));
        match (header[0], number) {
            (b'R', 1..=NEWEST_REDIS) => Ok(Self::Redis(number)),
            (b'V', VALKEY) => Ok(Self::Valkey),
            _ => Err(Cause::Unsupported(format!("RDB version {number}"))),
        }
    }

    pub fn of_payload(number: u16) -> Option<Self> {
        match number {
            ..=NEWEST_REDIS => Some(Self::Redis(number)),
            VALKEY => Some(Self::Valkey),
            _ => None,
        }
    }

    pub fn has_checksum(self) -> bool {
        !matches!(self, Self::Redis(..5))
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Redis(number) => write!(f, "RDB version {number}"),
            Self::Valkey => write!(f, "Valkey's RDB version {VALKEY}"),
        }
    }
}

/// Whether a file that begins with `start` is a snapshot, as opposed to commands.
pub fn is_rdb(start: &[u8]) -> bool {
    start.starts_with(b"REDIS") || start.starts_with(b"VALKEY")
}

/// Records that are not values.
pub mod opcode {
    /// Module data on a key in Redis, and a slot import under way in Valkey.
    pub const EXTENSION: u8 = 243;
    pub const SLOT_SIZES: u8 = 244;
    pub const FUNCTION: u8 = 245;
    pub(super) const DRAFT_FUNCTION: u8 = 246;
    pub const MODULE_AUX: u8 = 247;
    pub const IDLE: u8 = 248;
    pub const FREQUENCY: u8 = 249;
    pub const AUX: u8 = 250;
    pub const RESIZE: u8 = 251;
    pub const DEADLINE_MILLIS: u8 = 252;
    pub const DEADLINE_SECONDS: u8 = 253;
    pub const SELECT: u8 = 254;
    pub const END: u8 = 255;
}

/// Encodings of values.
pub mod tag {
    pub const STRING: u8 = 0;
    pub const LIST: u8 = 1;
    pub const SET: u8 = 2;
    pub const SORTED_SET_TEXT: u8 = 3;
    pub const HASH: u8 = 4;
    pub const SORTED_SET: u8 = 5;
    pub(super) const DRAFT_MODULE: u8 = 6;
    pub const MODULE: u8 = 7;
    pub const HASH_ZIPMAP: u8 = 9;
    pub const LIST_ZIPLIST: u8 = 10;
    pub const SET_INTSET: u8 = 11;
    pub const SORTED_SET_ZIPLIST: u8 = 12;
    pub const HASH_ZIPLIST: u8 = 13;
    pub const LIST_ZIPLISTS: u8 = 14;
    pub const STREAM: u8 = 15;
    pub const HASH_LISTPACK: u8 = 16;
    pub const SORTED_SET_LISTPACK: u8 = 17;
    pub const LIST_LISTPACKS: u8 = 18;
    // Each stream type has all that the lower ones have.
    pub const STREAM_COUNTERS: u8 = 19;
    pub const SET_LISTPACK: u8 = 20;
    pub const STREAM_ACTIVITY: u8 = 21;
    /// Valkey's hash with deadlines, or that of Redis 7.4's release candidates.
    pub const TIMED_HASH_ABSOLUTE: u8 = 22;
    pub const DRAFT_TIMED_HASH_LISTPACK: u8 = 23;
    pub const TIMED_HASH: u8 = 24;
    pub const TIMED_HASH_LISTPACK: u8 = 25;
    pub const STREAM_PRODUCERS: u8 = 26;
    pub const STREAM_UNOWNED: u8 = 27;
    pub const ARRAY: u8 = 28;
}

/// First bytes of lengths and strings. Below `0x80` a byte starts a length of 6 or 14 bits.
pub(super) mod prefix {
    pub const LENGTH_14: u8 = 0x40;
    pub const LENGTH_32: u8 = 0x80;
    pub const LENGTH_64: u8 = 0x81;
    pub const INTEGER_8: u8 = 0xc0;
    pub const INTEGER_16: u8 = 0xc1;
    pub const INTEGER_32: u8 = 0xc2;
    pub const COMPRESSED: u8 = 0xc3;
}

/// Why a record that starts with `tag` cannot be read.
pub fn refusal(tag: u8, dialect: Dialect) -> Cause {
    let what = match (tag, dialect) {
        (tag::ARRAY, Dialect::Redis(_)) => "an array",
        (tag::DRAFT_MODULE, _) => "a module value from a release candidate of Redis 4.0",
        (opcode::DRAFT_FUNCTION, _) => "a function from a release candidate of Redis 7.0",
        _ => return Cause::Unsupported(format!("record type {tag}")),
    };
    Cause::Unsupported(what.into())
}
