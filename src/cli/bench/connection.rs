//! One connection of a run: its requests, until they are sent and answered.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};

use super::scanner::Scanner;
use super::workload::{Request, Workload};
use crate::cli::remote::Stream;

/// From this size a value is sent from the one copy that all connections share.
const LARGE_VALUE: usize = 16 * 1024;

/// A request that has no answer yet.
#[derive(Debug, Clone, Copy)]
pub(super) struct Pending {
    pub(super) request: Request,
    /// When it was meant to start, in nanoseconds of the run.
    pub(super) start: u64,
    /// How often it has been redirected.
    pub(super) hops: u8,
    /// `ASKING` goes before it.
    pub(super) asks: bool,
}

pub(super) struct Connection {
    pub(super) socket: Stream,
    pub(super) pending: VecDeque<Pending>,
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
    pub(super) fn new(socket: Stream) -> Self {
        Self {
            socket,
            pending: VecDeque::new(),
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
    pub(super) fn queue(&mut self, pending: Pending, workload: &Workload, scratch: &mut Vec<u8>) {
        self.pending.push_back(pending);
        if pending.asks {
            self.out.extend_from_slice(b"*1\r\n$6\r\nASKING\r\n");
        }
        let value = &workload.framed_value;
        workload.write(pending.request, &mut self.out, scratch, |out| match value.len() {
            LARGE_VALUE.. => self.gaps.push_back(out.len()),
            _ => out.extend_from_slice(value),
        });
    }

    /// Sends as much as the socket takes.
    pub(super) fn flush(&mut self, value: &[u8]) -> io::Result<()> {
        while self.sent < self.out.len() || !self.gaps.is_empty() {
            let gap = self.gaps.front().copied();
            let head = &self.out[self.sent..gap.unwrap_or(self.out.len())];
            let tail = if gap.is_some() { &value[self.value_sent..] } else { &[] };
            let outcome = match tail {
                [] => self.socket.write(head),
                _ => self.socket.write_vectored(&[head, tail].map(io::IoSlice::new)),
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
