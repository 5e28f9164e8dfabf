//! Reads the commands of an append-only file, and finds where they stop being whole.

use std::io::{self, BufRead, Read};
use std::ops::Range;

use crate::base::integer;
use crate::formats::read_more;
use crate::protocol::resp::{Args, Span, short_line};

/// A mark, the digits of any count, and the line's end.
const LONGEST_HEADER: u64 = 24;
/// A [`Span`] cannot reach further.
const LONGEST_COMMAND: usize = u32::MAX as usize;
/// More memory than this is not kept from one unit to the next.
const KEPT_CAPACITY: usize = 1 << 20;

/// Why there are no more commands.
#[derive(Debug, thiserror::Error)]
pub enum Ending {
    #[error("the file is whole")]
    Clean,
    /// The file stops inside a command or a transaction, or only zeros follow, as a power cut can
    /// leave. It is clean once cut to `whole` bytes.
    #[error("at offset {whole}: the last command or transaction is unfinished")]
    Torn { whole: u64 },
    /// The command at `offset` is malformed. The file would be clean if cut to `whole` bytes.
    #[error("at offset {offset}: {cause}")]
    Corrupt { whole: u64, offset: u64, cause: &'static str },
    #[error("at offset {offset}: {error}")]
    Unreadable { offset: u64, error: io::Error },
}

/// One command, or a whole transaction from `MULTI` to `EXEC`.
#[derive(Debug, Default)]
pub struct Unit {
    offset: u64,
    bytes: Vec<u8>,
    /// Each counts from the start of its own command.
    spans: Vec<Span>,
    /// The start of each command in `bytes`, and its part of `spans`.
    commands: Vec<(usize, Range<usize>)>,
}

impl Unit {
    /// Where it starts in the file.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The commands as a client would send them.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Each has at least its name.
    pub fn commands(&self) -> impl DoubleEndedIterator<Item = Args<'_>> + ExactSizeIterator {
        (self.commands.iter())
            .map(|(start, spans)| Args::new(&self.bytes[*start..], &self.spans[spans.clone()]))
    }

    /// Where each command starts in [`Self::bytes`], and where its words are from there.
    pub fn places(&self) -> impl Iterator<Item = (usize, &[Span])> {
        self.commands.iter().map(|(start, spans)| (*start, &self.spans[spans.clone()]))
    }
}

enum Fault {
    Short,
    Malformed(&'static str),
    Io(io::Error),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

pub struct Commands<R> {
    input: R,
    offset: u64,
    unit: Unit,
}

impl<R: BufRead> Commands<R> {
    /// `offset` is where `input` stands in its file, which is past any snapshot at the start.
    pub fn new(input: R, offset: u64) -> Self {
        Self { input, offset, unit: Unit::default() }
    }

    /// Where the last whole command or annotation ends.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The next unit. No part of an unfinished transaction is ever given out.
    pub fn read(&mut self) -> Result<&Unit, Ending> {
        if self.unit.bytes.capacity() > KEPT_CAPACITY {
            self.unit = Unit::default();
        }
        let Unit { bytes, spans, commands, .. } = &mut self.unit;
        bytes.clear();
        spans.clear();
        commands.clear();
        loop {
            if self.unit.commands.is_empty() {
                self.unit.offset = self.offset;
            }
            match self.read_item() {
                Ok(true) if self.is_unit_whole() => return Ok(&self.unit),
                Ok(_) => {}
                Err(fault) => return Err(self.ending(fault)),
            }
        }
    }

    fn is_unit_whole(&self) -> bool {
        let is = |args: Option<Args>, name| args.is_some_and(|it| it[0].eq_ignore_ascii_case(name));
        let (first, last) = (self.unit.commands().next(), self.unit.commands().next_back());
        !is(first, b"MULTI") || is(last, b"EXEC") || is(last, b"DISCARD")
    }

    fn ending(&mut self, fault: Fault) -> Ending {
        let (whole, offset) = (self.unit.offset, self.offset);
        match fault {
            Fault::Short if self.unit.bytes.is_empty() => Ending::Clean,
            Fault::Short => Ending::Torn { whole },
            Fault::Io(error) => Ending::Unreadable { offset, error },
            Fault::Malformed(cause) => match self.is_rest_zeros() {
                Ok(true) => Ending::Torn { whole },
                Ok(false) => Ending::Corrupt { whole, offset, cause },
                Err(error) => Ending::Unreadable { offset, error },
            },
        }
    }

    /// Whether the byte that was refused, and all that follow it, are zeros.
    fn is_rest_zeros(&mut self) -> io::Result<bool> {
        let is_zero_so_far = self.unit.bytes.last() == Some(&0);
        let mut others = self.input.by_ref().bytes().filter(|byte| !matches!(byte, Ok(0)));
        Ok(is_zero_so_far && others.next().transpose()?.is_none())
    }

    /// Adds a command to the unit, or passes an annotation and returns false.
    fn read_item(&mut self) -> Result<bool, Fault> {
        let (start, first_span) = (self.unit.bytes.len(), self.unit.spans.len());
        let buffered = self.input.fill_buf()?;
        if let Some(len) = scan_common(buffered, &mut self.unit.spans) {
            self.unit.bytes.extend_from_slice(&buffered[..len]);
            self.unit.commands.push((start, first_span..self.unit.spans.len()));
            self.input.consume(len);
            self.offset += len as u64;
            return Ok(true);
        }
        self.unit.spans.truncate(first_span);
        self.read_line()?;
        if self.unit.bytes.get(start) == Some(&b'#') {
            self.skip_annotation(start)?;
            return Ok(false);
        }
        let count = self.number(start, b'*', "a command does not start with its count of words")?;
        if count == 0 {
            return Err(Fault::Malformed("a command has no words"));
        }
        for _ in 0..count {
            let header = self.unit.bytes.len();
            self.read_line()?;
            let len = self.number(header, b'$', "a word does not start with its length")?;
            let word = self.unit.bytes.len() - start;
            if word + len > LONGEST_COMMAND {
                return Err(Fault::Malformed("a command is longer than 4 GB"));
            }
            self.read_word(len)?;
            self.unit.spans.push(Span::new(word, word + len));
        }
        self.unit.commands.push((start, first_span..self.unit.spans.len()));
        self.offset += (self.unit.bytes.len() - start) as u64;
        Ok(true)
    }

    fn read_line(&mut self) -> io::Result<usize> {
        self.input.by_ref().take(LONGEST_HEADER).read_until(b'\n', &mut self.unit.bytes)
    }

    fn skip_annotation(&mut self, start: usize) -> Result<(), Fault> {
        let mut len = self.unit.bytes.len() - start;
        while !self.unit.bytes.ends_with(b"\n") {
            self.unit.bytes.truncate(start + 1);
            match self.read_line()? {
                0 => return Err(Fault::Short),
                more => len += more,
            }
        }
        self.unit.bytes.truncate(start);
        self.offset += len as u64;
        Ok(())
    }

    /// The number after `mark` in the line that has just been read to `start`.
    fn number(&self, start: usize, mark: u8, otherwise: &'static str) -> Result<usize, Fault> {
        let Some((&first, rest)) = self.unit.bytes[start..].split_first() else {
            return Err(Fault::Short);
        };
        let (digits, end) = rest.split_at(rest.iter().take_while(|it| it.is_ascii_digit()).count());
        match (first == mark, integer::parse(digits), end) {
            (true, Some(number), b"\r\n") => Ok(number as usize),
            (true, Some(_), b"" | b"\r") => Err(Fault::Short),
            (true, None, _) if rest.is_empty() => Err(Fault::Short),
            _ => Err(Fault::Malformed(otherwise)),
        }
    }

    fn read_word(&mut self, len: usize) -> Result<(), Fault> {
        if !read_more(&mut self.input, len as u64 + 2, &mut self.unit.bytes)? {
            return Err(Fault::Short);
        }
        if !self.unit.bytes.ends_with(b"\r\n") {
            return Err(Fault::Malformed("a word does not end where its length says"));
        }
        Ok(())
    }
}

/// The length of the command that `bytes` begin with, if all of it is there and its counts are short.
#[inline]
fn scan_common(bytes: &[u8], spans: &mut Vec<Span>) -> Option<usize> {
    let line = |at: usize, mark| {
        let (number, rest) = short_line(bytes.get(at..)?, mark)?;
        let end = bytes.len() - rest.len();
        (bytes[end - 1] == b'\n').then_some((number, end))
    };
    let (count @ 1.., mut at) = line(0, b'*')? else { return None };
    for _ in 0..count {
        let (len, start) = line(at, b'$')?;
        at = start + len + 2;
        (bytes.get(start + len..at)? == b"\r\n")
            .then(|| spans.push(Span::new(start, start + len)))?;
    }
    Some(at)
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;

    const SET: &str = "*3\r\n$3\r\nSET\r\n$1\r\na\r\n$0\r\n\r\n";
    const NOTE: &str = "#TS:1700000000 and more than a header's length\r\n";
    const MULTI: &str = "*1\r\n$5\r\nmulti\r\n";
    const EXEC: &str = "*1\r\n$4\r\nEXEC\r\n";

    fn read_all(file: &[u8]) -> (Vec<String>, Ending) {
        let mut commands = Commands::new(BufReader::with_capacity(7, file), 0);
        let mut units = Vec::new();
        loop {
            match commands.read() {
                Ok(unit) => {
                    let words: Vec<_> = unit.commands().flatten().collect();
                    units.push(String::from_utf8(words.join(&b'|')).unwrap());
                }
                Err(ending) => return (units, ending),
            }
        }
    }

    #[test]
    fn a_file_cut_anywhere_goes_back_to_its_last_whole_unit() {
        let pieces = [SET, NOTE, &[MULTI, SET, NOTE, SET, EXEC].concat(), SET];
        let file = pieces.concat().into_bytes();
        assert_eq!(read_all(&file).0, ["SET|a|", "multi|SET|a||SET|a||EXEC", "SET|a|"]);
        for len in 0..=file.len() {
            let ends = (0..=pieces.len()).map(|count| pieces[..count].concat().len());
            let end = ends.filter(|&end| end <= len).max().unwrap();
            let (units, ending) = read_all(&file[..len]);
            assert_eq!(units, read_all(&file[..end]).0);
            match ending {
                Ending::Clean => assert_eq!(end, len),
                Ending::Torn { whole } => assert!(whole == end as u64 && end < len),
                other => panic!("cut to {len}: {other}"),
            }
            let zeroed = read_all(&[&file[..len], &[0; 100]].concat()).1;
            assert!(matches!(zeroed, Ending::Torn { whole } if whole == end as u64), "{len}");
        }
    }

    #[test]
    fn damage_is_not_taken_for_a_torn_tail() {
        for bad in ["junk", "*0\r\n", "*-1\r\n", "*1\n", "*1\r\n:1\r\n", "*1\r\n$1\r\nabc", "\0\0x"]
        {
            let (units, ending) = read_all([SET, MULTI, bad].concat().as_bytes());
            let Ending::Corrupt { whole, offset, .. } = ending else { panic!("{bad}: {ending}") };
            assert_eq!((units.len(), whole as usize), (1, SET.len()));
            assert_eq!(offset as usize, SET.len() + MULTI.len());
        }
    }
}
