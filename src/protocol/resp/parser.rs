//! Finds requests in a connection's input, without copying them.

use std::ops::Range;

use super::{Args, Span};
use crate::base::{integer, words};

/// The longest inline command, and the longest line that may declare a length.
const LINE_LIMIT: usize = 64 * 1024;
/// From this length, a word is worth a buffer of its own.
pub const LONG_WORD: usize = 32 * 1024;
const UNAUTHENTICATED_WORDS: usize = 10;
const UNAUTHENTICATED_WORD_LEN: usize = 16 * 1024;

/// What a connection may declare.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub word_len: usize,
    pub authenticated: bool,
}

/// Why a connection's input cannot be read any further.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProtocolError {
    InlineTooLong,
    UnbalancedQuotes,
    CountLineTooLong,
    InvalidCount,
    UnauthenticatedCount,
    LengthLineTooLong,
    InvalidLength,
    UnauthenticatedLength,
    ExpectedDollar(u8),
}

impl ProtocolError {
    pub fn text(self) -> Vec<u8> {
        let cause: &[u8] = match self {
            Self::InlineTooLong => b"too big inline request",
            Self::UnbalancedQuotes => b"unbalanced quotes in request",
            Self::CountLineTooLong => b"too big mbulk count string",
            Self::InvalidCount => b"invalid multibulk length",
            Self::UnauthenticatedCount => b"unauthenticated multibulk length",
            Self::LengthLineTooLong => b"too big bulk count string",
            Self::InvalidLength => b"invalid bulk length",
            Self::UnauthenticatedLength => b"unauthenticated bulk length",
            Self::ExpectedDollar(got) => &[b"expected '$', got '", &[got][..], b"'"].concat(),
        };
        [b"ERR Protocol error: ", cause].concat()
    }
}

/// The words of many requests.
#[derive(Debug, Default)]
pub struct Words {
    spans: Vec<Span>,
    /// Inline commands are unquoted into here, so that the input can be parsed again. It also has
    /// those that are stored.
    unquoted: Vec<u8>,
}

/// One request in [`Words`].
#[derive(Debug, Clone, Copy)]
pub struct Frame {
    first: u32,
    count: u32,
    inline: bool,
}

impl Words {
    /// `input` is the buffer that the frame was parsed from.
    #[inline]
    pub fn args<'a>(&'a self, frame: Frame, input: &'a [u8]) -> Args<'a> {
        let buffer = if frame.inline { &self.unquoted } else { input };
        Args::new(buffer, &self.spans[frame.first as usize..][..frame.count as usize])
    }

    /// Parses the request at `start` and says where it ends, if it is whole and has the common form:
    /// an array of fewer than a thousand words, each shorter than a thousand bytes.
    #[inline(always)]
    pub fn parse_common(&mut self, input: &[u8], start: usize) -> Option<(Frame, usize)> {
        let first = self.spans.len();
        let (count, mut rest) = short_line(input.get(start..)?, b'*')?;
        for _ in 0..count {
            let word =
                short_line(rest, b'$').and_then(|(len, word)| Some((len, word.get(len + 2..)?)));
            let Some((len, after)) = word else {
                self.spans.truncate(first);
                return None;
            };
            let end = input.len() - after.len() - 2;
            self.spans.push(Span::new(end - len, end));
            rest = after;
        }
        Some((
            Frame { first: first as u32, count: count as u32, inline: false },
            input.len() - rest.len(),
        ))
    }

    /// Copies a request that is not in the input.
    pub fn store(&mut self, args: Args) -> Frame {
        let first = self.spans.len();
        self.spans.extend(args.map(|word| Span::store(word, &mut self.unquoted)));
        self.frame_from(first, true)
    }

    /// A request for each `step` arguments of `frame`, all with its name.
    #[inline]
    pub fn split(
        &mut self,
        frame: Frame,
        step: usize,
    ) -> impl ExactSizeIterator<Item = Frame> + use<> {
        let (first, count) = (self.spans.len(), (frame.count as usize - 1) / step);
        let name = self.spans[frame.first as usize];
        self.spans.resize(first + count * (1 + step), name);
        let (old, new) = self.spans.split_at_mut(first);
        let mut arguments = old[frame.first as usize + 1..].iter();
        for request in new.chunks_exact_mut(1 + step) {
            request[1..].iter_mut().zip(&mut arguments).for_each(|(to, from)| *to = *from);
        }
        let words = 1 + step as u32;
        (0..count as u32).map(move |at| Frame {
            first: first as u32 + at * words,
            count: words,
            ..frame
        })
    }

    /// Forgets the words, and gives back what a huge request made it allocate.
    pub fn clear(&mut self) {
        self.spans.clear();
        self.spans.shrink_to(16 * 1024);
        self.unquoted.clear();
        self.unquoted.shrink_to(LINE_LIMIT);
    }

    #[inline]
    fn frame_from(&self, first: usize, inline: bool) -> Frame {
        Frame { first: first as u32, count: (self.spans.len() - first) as u32, inline }
    }
}

#[derive(Debug)]
pub enum Parsed {
    /// A request, which has no words if it was a blank line or an empty array.
    Request {
        frame: Frame,
        end: usize,
    },
    Incomplete,
}

/// Remembers how far an incomplete request has been checked, so that one that arrives in many
/// pieces costs linear time and no memory beyond its bytes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Parser {
    checked: usize,
    words_missing: usize,
}

impl Parser {
    /// Whether the parser is between requests.
    #[inline]
    pub fn is_at_rest(&self) -> bool {
        self.checked == 0
    }

    /// Parses the request at `start`. After `Incomplete`, the next call must be for the same one.
    #[inline]
    pub fn parse(
        &mut self,
        input: &[u8],
        start: usize,
        limits: Limits,
        words: &mut Words,
    ) -> Result<Parsed, ProtocolError> {
        match input.get(start) {
            None => return Ok(Parsed::Incomplete),
            Some(b'*') => {}
            Some(_) => return self.parse_inline(input, start, words),
        }
        if self.words_missing > 0 && !self.resume(input, start, limits)? {
            return Ok(Parsed::Incomplete);
        }
        let Some((count, mut at)) = word_count(input, start, limits)? else {
            return Ok(Parsed::Incomplete);
        };
        let first = words.spans.len();
        for found in 0..count {
            let Some(word) = word(input, at, limits)? else {
                words.spans.truncate(first);
                *self = Self { checked: at - start, words_missing: count - found };
                return Ok(Parsed::Incomplete);
            };
            words.spans.push(Span::new(word.start, word.end));
            at = word.end + 2;
        }
        Ok(Parsed::Request { frame: words.frame_from(first, false), end: at })
    }

    /// Whether the rest of the request has arrived.
    #[cold]
    fn resume(
        &mut self,
        input: &[u8],
        start: usize,
        limits: Limits,
    ) -> Result<bool, ProtocolError> {
        while self.words_missing > 0 {
            let Some(word) = word(input, start + self.checked, limits)? else {
                return Ok(false);
            };
            self.checked = word.end + 2 - start;
            self.words_missing -= 1;
        }
        self.checked = 0;
        Ok(true)
    }

    #[inline(never)]
    fn parse_inline(
        &mut self,
        input: &[u8],
        start: usize,
        words: &mut Words,
    ) -> Result<Parsed, ProtocolError> {
        let rest = &input[start..input.len().min(start + LINE_LIMIT + 1)];
        let Some(len) = memchr::memchr(b'\n', &rest[self.checked..]).map(|at| at + self.checked)
        else {
            self.checked = rest.len();
            let fits = rest.len() <= LINE_LIMIT;
            return fits.then_some(Parsed::Incomplete).ok_or(ProtocolError::InlineTooLong);
        };
        self.checked = 0;
        let line = rest[..len].strip_suffix(b"\r").unwrap_or(&rest[..len]);
        let first = words.spans.len();
        for word in words::split(line).map_err(|_| ProtocolError::UnbalancedQuotes)? {
            words.spans.push(Span::store(&word, &mut words.unquoted));
        }
        Ok(Parsed::Request { frame: words.frame_from(first, true), end: start + len + 1 })
    }
}

/// Where the input must reach, if one of the first words of the request at `start` is long and
/// has not all arrived.
pub fn end_of_long_word(input: &[u8], start: usize) -> Option<usize> {
    let (count, rest) = short_line(input.get(start..)?, b'*')?;
    let mut at = input.len() - rest.len();
    for _ in 0..count.min(8) {
        let (len, word) = any_length(input, at).ok()??;
        at = word.checked_add(len)?.checked_add(2)?;
        if at > input.len() {
            return (len >= LONG_WORD).then_some(at);
        }
    }
    None
}

/// The number of words that the line at `at` declares, and where the first one starts.
fn word_count(
    input: &[u8],
    at: usize,
    limits: Limits,
) -> Result<Option<(usize, usize)>, ProtocolError> {
    let Some(line) = line(input, at, ProtocolError::CountLineTooLong)? else { return Ok(None) };
    let count = integer::parse(&line[1..]).filter(|count| *count <= i32::MAX.into());
    let count = count.ok_or(ProtocolError::InvalidCount)?.max(0) as usize;
    if count > UNAUTHENTICATED_WORDS && !limits.authenticated {
        return Err(ProtocolError::UnauthenticatedCount);
    }
    Ok(Some((count, at + line.len() + 2)))
}

/// The bytes of the word whose length line is at `at`. Like Redis, it skips the two bytes after a
/// word, and the byte after a line's CR, without looking at them.
#[inline(always)]
fn word(input: &[u8], at: usize, limits: Limits) -> Result<Option<Range<usize>>, ProtocolError> {
    let (len, start) = match short_line(&input[at..], b'$') {
        Some((len, rest)) => (len, input.len() - rest.len()),
        None => match any_length(input, at)? {
            Some(found) => found,
            None => return Ok(None),
        },
    };
    if len > UNAUTHENTICATED_WORD_LEN {
        if len > limits.word_len {
            return Err(ProtocolError::InvalidLength);
        } else if !limits.authenticated {
            return Err(ProtocolError::UnauthenticatedLength);
        }
    }
    Ok((len + 2 <= input.len() - start).then(|| start..start + len))
}

/// The common line, `marker` and up to three digits: its number, and what follows it.
#[inline(always)]
pub fn short_line(bytes: &[u8], marker: u8) -> Option<(usize, &[u8])> {
    let digit = |byte: u8| Some(usize::from(byte).wrapping_sub(b'0'.into())).filter(|d| *d < 10);
    let [first, a, b, c, d, _] = *bytes.first_chunk()?;
    let a = digit(a).filter(|_| first == marker)?;
    if b == b'\r' {
        return Some((a, &bytes[4..]));
    }
    let ab = Some(a * 10 + digit(b)?).filter(|_| a != 0)?;
    if c == b'\r' {
        return Some((ab, &bytes[5..]));
    }
    (d == b'\r').then_some((ab * 10 + digit(c)?, &bytes[6..]))
}

#[inline(never)]
fn any_length(input: &[u8], at: usize) -> Result<Option<(usize, usize)>, ProtocolError> {
    let Some(line) = line(input, at, ProtocolError::LengthLineTooLong)? else {
        return Ok(None);
    };
    let digits = line.strip_prefix(b"$").ok_or(ProtocolError::ExpectedDollar(input[at]))?;
    let len = integer::parse(digits).and_then(|len| usize::try_from(len).ok());
    Ok(Some((len.ok_or(ProtocolError::InvalidLength)?, at + line.len() + 2)))
}

/// The bytes from `at` to the next CR, once the byte after that has arrived too.
fn line(input: &[u8], at: usize, too_long: ProtocolError) -> Result<Option<&[u8]>, ProtocolError> {
    let rest = &input[at..];
    match memchr::memchr(b'\r', rest) {
        Some(len) => Ok((len + 2 <= rest.len()).then(|| &rest[..len])),
        None if rest.len() > LINE_LIMIT => Err(too_long),
        None => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPEN: Limits = Limits { word_len: 1 << 20, authenticated: true };

    type Requests = Vec<Vec<Vec<u8>>>;

    /// Parses `input` as if it arrived `step` bytes at a time.
    fn requests(input: &[u8], step: usize, limits: Limits) -> Result<Requests, ProtocolError> {
        let (mut parser, mut words, mut found) = (Parser::default(), Words::default(), Vec::new());
        let (mut start, mut arrived) = (0, 0);
        while arrived < input.len() {
            arrived = input.len().min(arrived + step);
            while let Parsed::Request { frame, end } =
                parser.parse(&input[..arrived], start, limits, &mut words)?
            {
                found.push(words.args(frame, input).map(<[u8]>::to_vec).collect());
                start = end;
            }
        }
        Ok(found)
    }

    #[test]
    fn requests_are_the_same_however_they_are_cut() {
        let long = "x".repeat(1234);
        let input = format!(
            "*2\r\n$3\r\nGET\r\n$0\r\n\r\n*0\r\n*-5\r\n\r\nset 'a b' \"\\x41\"\n\
             *1\r\n$1234\r\n{long}\r\n*1\r\n$10\r\n0123\r\n6789\r\n"
        );
        let expected: [&[&str]; 7] =
            [&["GET", ""], &[], &[], &[], &["set", "a b", "A"], &[&long], &["0123\r\n6789"]];
        let expected: Requests =
            expected.iter().map(|words| words.iter().map(|w| (*w).into()).collect()).collect();
        for step in [1, 2, 3, 7, 50, input.len()] {
            assert_eq!(requests(input.as_bytes(), step, OPEN).as_ref(), Ok(&expected), "{step}");
        }
    }

    #[test]
    fn each_request_of_a_split_has_the_name_and_its_own_arguments() {
        let input = b"PING\r\nMSET a 1 b 2\r\n";
        let (mut parser, mut words) = (Parser::default(), Words::default());
        parser.parse(input, 0, OPEN, &mut words).unwrap();
        let Ok(Parsed::Request { frame, .. }) = parser.parse(input, 6, OPEN, &mut words) else {
            panic!("the request is whole");
        };
        let mut split = |step| {
            let frames = words.split(frame, step);
            Vec::from_iter(frames.map(|it| Vec::from_iter(words.args(it, input)).join(&b' ')))
        };
        assert_eq!(split(2), [b"MSET a 1", b"MSET b 2"]);
        assert_eq!(split(1), [b"MSET a", b"MSET 1", b"MSET b", b"MSET 2"]);
    }

    #[test]
    fn malformed_frames_are_named() {
        let endless = |prefix: &str| prefix.to_owned() + &"1".repeat(LINE_LIMIT + 1);
        for (input, error) in [
            ("*x\r\n".to_owned(), ProtocolError::InvalidCount),
            ("*01\r\n$1\r\n".to_owned(), ProtocolError::InvalidCount),
            ("*2147483648\r\n".to_owned(), ProtocolError::InvalidCount),
            ("*1\r\n:1\r\n".to_owned(), ProtocolError::ExpectedDollar(b':')),
            ("*1\r\n\r\n".to_owned(), ProtocolError::ExpectedDollar(b'\r')),
            ("*1\r\n$-1\r\n".to_owned(), ProtocolError::InvalidLength),
            ("*1\r\n$1048577\r\n".to_owned(), ProtocolError::InvalidLength),
            ("get \"a\n".to_owned(), ProtocolError::UnbalancedQuotes),
            (endless(""), ProtocolError::InlineTooLong),
            (endless("*"), ProtocolError::CountLineTooLong),
            (endless("*1\r\n$"), ProtocolError::LengthLineTooLong),
        ] {
            assert_eq!(requests(input.as_bytes(), 1000, OPEN), Err(error));
        }
    }

    #[test]
    fn strangers_may_declare_little() {
        let limits = Limits { authenticated: false, ..OPEN };
        assert_eq!(requests(b"*11\r\n", 9, limits), Err(ProtocolError::UnauthenticatedCount));
        assert_eq!(
            requests(b"*1\r\n$16385\r\n", 99, limits),
            Err(ProtocolError::UnauthenticatedLength)
        );
    }

    #[test]
    fn random_bytes_parse_alike_whole_and_in_pieces() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces: [&[u8]; 10] =
            [b"*", b"$", b"\r\n", b"\r", b"1", b"2", b"a", b"*1\r\n", b"$1\r\n", b"\""];
        for _ in 0..20_000 {
            let input: Vec<u8> = (0..12).flat_map(|_| pieces[rng.usize(..10)]).copied().collect();
            let whole = requests(&input, input.len(), OPEN);
            assert_eq!(requests(&input, 1, OPEN), whole);
            let mut words = Words::default();
            if let Some((frame, end)) = words.parse_common(&input, 0) {
                let found = words.args(frame, &input).map(<[u8]>::to_vec).collect();
                assert_eq!(requests(&input[..end], end, OPEN), Ok(vec![found]));
            }
        }
    }
}
