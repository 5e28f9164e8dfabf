//! Counting replies without keeping them.

use std::{io, mem};

use crate::protocol::resp::Item;

const LONGEST_LINE: usize = 64 * 1024;

/// The worst of what a request's replies hold.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) enum Answer {
    #[default]
    Value,
    Zero,
    Null,
    /// The first one.
    Error(Box<[u8]>),
}

/// Finds where the replies to each request end, however the stream is cut.
#[derive(Default)]
pub(super) struct Scanner {
    /// The start of a line whose end has not come.
    line: Vec<u8>,
    /// What is left of a bulk string.
    to_skip: usize,
    /// How many replies and elements the current request still lacks. Zero between requests.
    missing: usize,
    answer: Answer,
}

impl Scanner {
    /// `replies` says how many a request has, given how many before it this call has answered.
    #[inline]
    pub(super) fn scan(
        &mut self,
        mut input: &[u8],
        replies: impl Fn(usize) -> usize,
        mut on: impl FnMut(Answer),
    ) -> io::Result<()> {
        let malformed = || io::Error::other("the reply is not RESP2");
        let mut answered = 0;
        while !input.is_empty() {
            if self.missing == 0 {
                self.missing = replies(answered);
            }
            if self.to_skip > 0 {
                let len = self.to_skip.min(input.len());
                (input, self.to_skip) = (&input[len..], self.to_skip - len);
            } else if let Some(end) = input.iter().position(|byte| *byte == b'\n') {
                self.take_line(&input[..end]).ok_or_else(malformed)?;
                input = &input[end + 1..];
            } else {
                self.line.extend_from_slice(input);
                return if self.line.len() > LONGEST_LINE { Err(malformed()) } else { Ok(()) };
            }
            if self.to_skip == 0 {
                self.missing -= 1;
                if self.missing == 0 {
                    on(mem::take(&mut self.answer));
                    answered += 1;
                }
            }
        }
        Ok(())
    }

    /// `None` if the line that ends with these bytes is malformed.
    #[inline]
    fn take_line(&mut self, end: &[u8]) -> Option<()> {
        let mut line = end;
        if !self.line.is_empty() {
            self.line.extend_from_slice(line);
            line = &self.line;
        }
        match (Item::parse(line.strip_suffix(b"\r")?)?, &self.answer) {
            (Item::Bulk(len), _) => self.to_skip = len + 2,
            (Item::Array(len), _) => self.missing = self.missing.checked_add(len)?,
            (Item::Other(..), _) => return None,
            (Item::Status(_), _) | (_, Answer::Error(_)) => {}
            (Item::Error(text), _) => self.answer = Answer::Error(text.into()),
            (Item::Null, _) => self.answer = Answer::Null,
            (Item::Integer(0), Answer::Value) => self.answer = Answer::Zero,
            (Item::Integer(_), _) => {}
        }
        self.line.clear();
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::Answer::{Null, Value, Zero};
    use super::*;

    fn error(text: &str) -> Answer {
        Answer::Error(text.as_bytes().into())
    }

    #[track_caller]
    fn assert_answers_at_every_cut(stream: &[u8], replies: usize, expected: &[Answer]) {
        for size in 1..=stream.len() {
            let (mut scanner, mut seen) = (Scanner::default(), Vec::new());
            for piece in stream.chunks(size) {
                scanner.scan(piece, |_| replies, |answer| seen.push(answer)).unwrap();
            }
            assert_eq!(seen, expected, "{size}");
        }
    }

    #[test]
    fn replies_are_counted_alike_wherever_the_stream_is_cut() {
        let stream = b"+OK\r\n$5\r\n-a\r\nb\r\n$-1\r\n-OOM full\r\n$0\r\n\r\n:1\r\n:0\r\n";
        let expected = [Value, Value, Null, error("OOM full"), Value, Value, Zero];
        assert_answers_at_every_cut(stream, 1, &expected);
    }

    #[test]
    fn a_transaction_has_one_answer() {
        let stream = "+OK +QUEUED +QUEUED *2 $1 a +OK \
                      +OK +QUEUED +QUEUED *2 $-1 +OK \
                      +OK +QUEUED +QUEUED *2 -WRONGTYPE $-1 \
                      +OK +QUEUED -OOM -EXECABORT ";
        let expected = [Value, Null, error("WRONGTYPE"), error("OOM")];
        assert_answers_at_every_cut(stream.replace(' ', "\r\n").as_bytes(), 4, &expected);
    }

    #[test]
    fn another_protocol_is_refused() {
        let endless = "*9223372036854775807\r\n".repeat(3);
        let long = [b'+'; 2 * LONGEST_LINE];
        for stream in [&b"HTTP/1.1 400\r\n"[..], b"$-2\r\n", b"\n", &long, endless.as_bytes()] {
            assert!(Scanner::default().scan(stream, |_| 1, |_| {}).is_err());
        }
    }
}
