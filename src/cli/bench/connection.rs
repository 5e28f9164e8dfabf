//! One connection of a run: requests out, and replies counted without keeping them.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};

use socket2::Socket;

use super::workload::{Request, Workload};
use crate::protocol::resp::Item;

/// From this size a value is sent from the one copy that all connections share.
const LARGE_VALUE: usize = 16 * 1024;
const LONGEST_LINE: usize = 64 * 1024;

pub(super) struct Connection {
    pub(super) socket: Socket,
    /// When each unanswered request was meant to start, in nanoseconds of the run.
    pub(super) starts: VecDeque<u64>,
    pub(super) scanner: Scanner,
    /// The socket has no room for more output.
    pub(super) is_blocked: bool,
    out: Vec<u8>,
    sent: usize,
    /// The places in `out` where a large value belongs.
    gaps: VecDeque<usize>,
    /// How much of the first large value has been sent.
    value_sent: usize,
}

impl Connection {
    pub(super) fn new(socket: Socket) -> Self {
        Self {
            socket,
            starts: VecDeque::new(),
            scanner: Scanner::default(),
            is_blocked: false,
            out: Vec::new(),
            sent: 0,
            gaps: VecDeque::new(),
            value_sent: 0,
        }
    }

    pub(super) fn has_output(&self) -> bool {
        !self.out.is_empty()
    }

    #[inline]
    pub(super) fn queue(&mut self, request: Request, start: u64, workload: &Workload) {
        self.starts.push_back(start);
        workload.write_head(request, &mut self.out);
        match request {
            Request::Get(_) => {}
            Request::Set(_) if workload.value.len() >= LARGE_VALUE => {
                self.gaps.push_back(self.out.len());
            }
            Request::Set(_) => self.out.extend_from_slice(&workload.value),
        }
    }

    /// Sends as much as the socket takes.
    pub(super) fn flush(&mut self, value: &[u8]) -> io::Result<()> {
        while self.sent < self.out.len() || !self.gaps.is_empty() {
            let gap = self.gaps.front().copied();
            let head = &self.out[self.sent..gap.unwrap_or(self.out.len())];
            let tail = if gap.is_some() { &value[self.value_sent..] } else { &[] };
            let outcome = match tail {
                [] => self.socket.send(head),
                _ => self.socket.send_vectored(&[head, tail].map(io::IoSlice::new)),
            };
            let len = match outcome {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.forget_sent();
                    return Ok(());
                }
                outcome => outcome?,
            };
            self.sent += len.min(head.len());
            self.value_sent += len.saturating_sub(head.len());
            if self.value_sent == value.len() {
                self.gaps.pop_front();
                self.value_sent = 0;
            }
        }
        self.forget_sent();
        Ok(())
    }

    /// One byte stays while a value is due, so that `has_output` holds.
    fn forget_sent(&mut self) {
        let forgotten = self.sent.saturating_sub(usize::from(!self.gaps.is_empty()));
        if forgotten >= self.out.len() / 2 {
            self.out.drain(..forgotten);
            self.sent -= forgotten;
            self.gaps.iter_mut().for_each(|gap| *gap -= forgotten);
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Answer<'a> {
    Value,
    Miss,
    Error(&'a [u8]),
}

/// Finds the ends of the replies to `GET` and `SET`, however the stream is cut.
#[derive(Default)]
pub(super) struct Scanner {
    /// The start of a line whose end has not come.
    line: Vec<u8>,
    /// What is left of a bulk string.
    to_skip: usize,
}

impl Scanner {
    #[inline]
    pub(super) fn scan(&mut self, mut input: &[u8], mut on: impl FnMut(Answer)) -> io::Result<()> {
        let malformed = || io::Error::other("the reply is not one that GET or SET gives");
        while !input.is_empty() {
            if self.to_skip > 0 {
                let len = self.to_skip.min(input.len());
                (input, self.to_skip) = (&input[len..], self.to_skip - len);
                if self.to_skip == 0 {
                    on(Answer::Value);
                }
                continue;
            }
            let Some(end) = input.iter().position(|byte| *byte == b'\n') else {
                self.line.extend_from_slice(input);
                return if self.line.len() > LONGEST_LINE { Err(malformed()) } else { Ok(()) };
            };
            let mut line = &input[..end];
            input = &input[end + 1..];
            if !self.line.is_empty() {
                self.line.extend_from_slice(line);
                line = &self.line;
            }
            match line.strip_suffix(b"\r").and_then(Item::parse) {
                Some(Item::Status(_)) => on(Answer::Value),
                Some(Item::Error(text)) => on(Answer::Error(text)),
                Some(Item::Null) if line[0] == b'$' => on(Answer::Miss),
                Some(Item::Bulk(len)) => self.to_skip = len + 2,
                _ => return Err(malformed()),
            }
            self.line.clear();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_are_counted_alike_wherever_the_stream_is_cut() {
        let stream = b"+OK\r\n$5\r\n-a\r\nb\r\n$-1\r\n-OOM full\r\n$0\r\n\r\n";
        for size in 1..=stream.len() {
            let (mut scanner, mut seen) = (Scanner::default(), Vec::new());
            for piece in stream.chunks(size) {
                scanner.scan(piece, |answer| seen.push(format!("{answer:?}"))).unwrap();
            }
            let error = format!("{:?}", Answer::Error(b"OOM full"));
            assert_eq!(seen, ["Value", "Value", "Miss", &error, "Value"], "{size}");
        }
    }

    #[test]
    fn another_protocol_is_refused() {
        for stream in [&b"HTTP/1.1 400\r\n"[..], b"$-2\r\n", b"\n", &[b'+'; 2 * LONGEST_LINE]] {
            assert!(Scanner::default().scan(stream, |_| {}).is_err());
        }
    }
}
