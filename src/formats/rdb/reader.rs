//! Cuts a file into records.

use std::io::{self, BufRead};
use std::ops::{Range, RangeInclusive};

use super::{Cause, Checksum, Dialect, Error, HEADER_LEN, Usage, frame};
use crate::base::{Slot, UnixMillis};
use crate::formats::read_more;
use crate::storage::codec::tags::{self, opcode};
use crate::storage::codec::{Input, Source, Text, ensure, module};

/// The most that one call takes in, unless a single key is larger.
const STRIDE: usize = 256 * 1024;

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// One or more keys were added to the batch.
    Keys,
    Aux {
        name: Vec<u8>,
        value: Vec<u8>,
    },
    /// The source of a library.
    Function(Vec<u8>),
    Select(u64),
    /// What the file claims about the selected database, which may be anything.
    Resize {
        keys: u64,
        deadlines: u64,
    },
    /// Data that belongs to no key was skipped. The module of this type would have read it.
    ModuleAux(String),
    /// Valkey was importing these slots, so the file has only some of their keys.
    SlotImport {
        name: Vec<u8>,
        slots: Vec<RangeInclusive<Slot>>,
    },
    /// The checksum is right or absent, and nothing after it has been consumed.
    End,
}

/// A key whose value has not been looked into.
#[derive(Debug, Clone, Copy)]
pub struct RawKey<'a> {
    /// Where its record starts in the file.
    pub offset: u64,
    pub db: u64,
    pub name: &'a [u8],
    pub deadline: Option<UnixMillis>,
    pub usage: Option<Usage>,
    pub value: &'a [u8],
    pub(super) tag: u8,
    pub(super) dialect: Dialect,
    /// A module has attached data that must not be dropped.
    pub(super) needs_module: bool,
}

#[derive(Debug)]
struct Record {
    /// With an empty name and value.
    key: RawKey<'static>,
    /// Whether the name is among the batch's `names`, as opposed to its `bytes`.
    is_expanded: bool,
    name: Range<usize>,
    value: Range<usize>,
}

/// Keys on their way to [`decode`](super::decode).
#[derive(Debug, Default)]
pub struct Batch {
    records: Vec<Record>,
    bytes: Vec<u8>,
    /// Names that the file has as integers, or compressed.
    names: Vec<u8>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// The bytes that its keys and values take.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.names.len()
    }

    /// Keeps its memory, unless a huge value has swollen it.
    pub fn clear(&mut self) {
        self.records.clear();
        for buffer in [&mut self.bytes, &mut self.names] {
            buffer.clear();
            if buffer.capacity() > 16 * STRIDE {
                *buffer = Vec::new();
            }
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = RawKey<'_>> + Clone {
        self.records.iter().map(|record| {
            let names = if record.is_expanded { &self.names } else { &self.bytes };
            let (name, value) = (&names[record.name.clone()], &self.bytes[record.value.clone()]);
            RawKey { name, value, ..record.key }
        })
    }

    /// Copies in a key of another batch.
    pub fn push(&mut self, key: RawKey) {
        let name = append(&mut self.bytes, key.name);
        let value = append(&mut self.bytes, key.value);
        let key = RawKey { name: &[], value: &[], ..key };
        self.records.push(Record { key, is_expanded: false, name, value });
    }
}

#[inline]
fn append(buffer: &mut Vec<u8>, bytes: &[u8]) -> Range<usize> {
    buffer.extend_from_slice(bytes);
    buffer.len() - bytes.len()..buffer.len()
}

pub struct Reader<R> {
    input: R,
    dialect: Dialect,
    db: u64,
    offset: u64,
    /// `None` if it is not to be verified.
    checksum: Option<Checksum>,
}

impl<R: BufRead> Reader<R> {
    /// Reads the header.
    pub fn new(mut input: R) -> Result<Self, Error> {
        let mut header = Vec::new();
        let mut source = Recorder { input: &mut input, bytes: &mut header };
        let dialect = source.bytes(HEADER_LEN as u64).and_then(Dialect::of_header);
        let dialect = dialect.map_err(|cause| Error { offset: 0, key: None, cause })?;
        let checksum = Some(Checksum::of(&header));
        Ok(Self { input, dialect, db: 0, offset: HEADER_LEN as u64, checksum })
    }

    /// For `rdbchecksum no`.
    pub fn ignore_checksum(&mut self) {
        self.checksum = None;
    }

    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// How many bytes have been consumed.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn into_inner(self) -> R {
        self.input
    }

    /// Adds some keys to `batch`, or reads one other record. It must not be called again after
    /// [`Event::End`] or an error.
    pub fn read(&mut self, batch: &mut Batch) -> Result<Event, Error> {
        loop {
            let (offset, start) = (self.offset, batch.bytes.len());
            match self.read_buffered_keys(batch) {
                Ok(true) => return Ok(Event::Keys),
                Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                    return Err(Error { offset, key: None, cause: error.into() });
                }
                _ => {}
            }
            match self.read_record(batch) {
                Ok(Some(event)) => return Ok(event),
                Ok(None) => {}
                Err(cause) => {
                    let key = name_in(&batch.bytes[start..], self.dialect);
                    return Err(Error { offset, key, cause });
                }
            }
        }
    }

    /// Takes the keys that lie whole in the input's buffer, with one copy and one CRC for all.
    /// Anything else, damage included, is left for [`Self::read_record`] to meet again.
    fn read_buffered_keys(&mut self, batch: &mut Batch) -> io::Result<bool> {
        let buffer = self.input.fill_buf()?;
        let buffer = &buffer[..buffer.len().min(STRIDE)];
        let (base, mut used) = (batch.bytes.len(), 0);
        let mut next = blank(self.offset, self.db, self.dialect);
        loop {
            next.offset = self.offset + used as u64;
            match frame_key(&buffer[used..], base + used, next, &mut batch.names, None) {
                Ok(record) => used = batch.records.push_mut(record).value.end - base,
                Err(_) if used == 0 => return Ok(false),
                Err(_) => break,
            }
        }
        batch.bytes.extend_from_slice(&buffer[..used]);
        self.input.consume(used);
        self.account(&batch.bytes[base..]);
        Ok(true)
    }

    /// Reads one record, however the input is cut up. `None` if there is nothing to say of it.
    fn read_record(&mut self, batch: &mut Batch) -> Result<Option<Event>, Cause> {
        let (start, dialect) = (batch.bytes.len(), self.dialect);
        let mut key = blank(self.offset, self.db, dialect);
        let mut source = Recorder { input: &mut self.input, bytes: &mut batch.bytes };
        read_key_prefix(&mut source, &mut key)?;
        if key.tag < opcode::EXTENSION {
            source.skip_string()?;
            frame::skip_value(&mut source, key.tag, dialect)?;
            let bytes = &batch.bytes[start..];
            batch.records.push(frame_key(bytes, start, key, &mut batch.names, Some(bytes.len()))?);
            self.account(bytes);
            return Ok(Some(Event::Keys));
        }
        let event = match key.tag {
            opcode::AUX => Some(Event::Aux { name: source.string()?, value: source.string()? }),
            opcode::FUNCTION => Some(Event::Function(source.string()?)),
            opcode::SELECT => {
                self.db = source.length()?;
                Some(Event::Select(self.db))
            }
            opcode::RESIZE => {
                Some(Event::Resize { keys: source.length()?, deadlines: source.length()? })
            }
            opcode::SLOT_SIZES => source.skip_lengths(3).map(|()| None)?,
            opcode::EXTENSION => Some(source.slot_import()?),
            opcode::MODULE_AUX => Some(Event::ModuleAux(module::name(module::skip(&mut source)?))),
            opcode::END => Some(Event::End),
            other => return Err(tags::refusal(other, dialect)),
        };
        ensure(
            key.deadline.is_none() && key.usage.is_none() && !key.needs_module,
            "a key is missing from its record",
        )?;
        self.account(&batch.bytes[start..]);
        batch.bytes.truncate(start);
        if key.tag == opcode::END && dialect.has_checksum() {
            self.verify()?;
        }
        Ok(event)
    }

    fn account(&mut self, bytes: &[u8]) {
        self.offset += bytes.len() as u64;
        if let Some(checksum) = &mut self.checksum {
            checksum.update(bytes);
        }
    }

    fn verify(&mut self) -> Result<(), Cause> {
        let trailer = Recorder { input: &mut self.input, bytes: &mut Vec::new() }.array()?;
        self.offset += trailer.len() as u64;
        // Zero means that the writer computed none.
        let stated = u64::from_le_bytes(trailer);
        let is_right = stated == 0 || self.checksum.is_none_or(|actual| actual.0 == stated);
        ensure(is_right, "the checksum does not match the contents (CRC error)")
    }
}

pub(super) fn blank(offset: u64, db: u64, dialect: Dialect) -> RawKey<'static> {
    RawKey {
        offset,
        db,
        name: &[],
        deadline: None,
        usage: None,
        value: &[],
        tag: 0,
        dialect,
        needs_module: false,
    }
}

/// Reads what may precede a key's type, and then that type or the opcode of another record.
#[inline]
fn read_key_prefix(from: &mut impl Source, key: &mut RawKey) -> Result<(), Cause> {
    loop {
        match from.byte()? {
            opcode::DEADLINE_MILLIS => {
                key.deadline = Some(from.millis()?).filter(|&time| time != -1).map(UnixMillis);
            }
            opcode::DEADLINE_SECONDS => {
                let seconds = i32::from_le_bytes(from.array()?);
                key.deadline = Some(UnixMillis(i64::from(seconds) * 1000));
            }
            opcode::IDLE => key.usage = Some(Usage::IdleSeconds(from.length()?)),
            opcode::FREQUENCY => key.usage = Some(Usage::Frequency(from.byte()?)),
            opcode::EXTENSION if key.dialect != Dialect::Valkey => {
                key.needs_module |= frame::skip_metadata(from)?;
            }
            tag => {
                key.tag = tag;
                return Ok(());
            }
        }
    }
}

/// The key at the start of `bytes`, which will lie at `base` in their batch. `len` is that of its
/// record, if known.
#[inline]
fn frame_key(
    bytes: &[u8],
    base: usize,
    mut key: RawKey<'static>,
    names: &mut Vec<u8>,
    len: Option<usize>,
) -> Result<Record, Cause> {
    let mut input = Input(bytes);
    read_key_prefix(&mut input, &mut key)?;
    ensure(key.tag < opcode::EXTENSION, "the record is not a key")?;
    let name = input.string()?;
    let start = base + bytes.len() - input.0.len();
    let len = match len {
        Some(len) => len,
        None => {
            frame::skip_value(&mut input, key.tag, key.dialect)?;
            bytes.len() - input.0.len()
        }
    };
    let (is_expanded, name) = match name {
        Text::Stored(name) => (false, start - name.len()..start),
        name => (true, append(names, &name)),
    };
    Ok(Record { key, is_expanded, name, value: start..base + len })
}

/// The name of the key in a damaged record, if it gets that far.
fn name_in(record: &[u8], dialect: Dialect) -> Option<Vec<u8>> {
    let (mut input, mut key) = (Input(record), blank(0, 0, dialect));
    read_key_prefix(&mut input, &mut key).ok().filter(|()| key.tag < opcode::EXTENSION)?;
    Some(input.string().ok()?.to_vec())
}

/// Keeps all that it reads.
struct Recorder<'a, R> {
    input: &'a mut R,
    bytes: &'a mut Vec<u8>,
}

impl<R: BufRead> Source for Recorder<'_, R> {
    #[inline]
    fn bytes(&mut self, len: u64) -> Result<&[u8], Cause> {
        let start = self.bytes.len();
        if len > 0 && !read_more(self.input, len, self.bytes)? {
            return Err(Cause::Truncated);
        }
        Ok(&self.bytes[start..])
    }
}

impl<R: BufRead> Recorder<'_, R> {
    fn string(&mut self) -> Result<Vec<u8>, Cause> {
        let start = self.bytes.len();
        self.skip_string()?;
        Ok(Input(&self.bytes[start..]).string()?.to_vec())
    }

    fn slot_import(&mut self) -> Result<Event, Cause> {
        let (name, mut slots) = (self.string()?, Vec::new());
        self.each(|from| {
            let mut slot = || {
                let slot = i64::try_from(from.length()?).ok().and_then(Slot::new);
                slot.ok_or(Cause::Corrupt("a slot is out of range"))
            };
            slots.push(slot()?..=slot()?);
            Ok(())
        })?;
        Ok(Event::SlotImport { name, slots })
    }
}
