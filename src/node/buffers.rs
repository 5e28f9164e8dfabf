//! Buffers for connections' bytes. An idle connection has none.

use std::collections::VecDeque;
use std::ops::Deref;

use bytes::Bytes;

use crate::resp::Piece;

/// How much is gathered for one send.
const CHUNK_LEN: usize = 256 * 1024;
/// How many bytes of spare buffers a core keeps, and the largest that it keeps.
const POOL_BYTES: usize = 4 << 20;
const POOLED_LEN: usize = 2 * CHUNK_LEN;

/// Spare buffers. The last one returned is the first one reused, since it is still in the cache.
#[derive(Default)]
pub struct Pool {
    spare: Vec<Vec<u8>>,
    bytes: usize,
    /// How many of the oldest have not been needed since the last trim.
    unneeded: usize,
}

impl Pool {
    /// Gives `buffer` an allocation, if it has none.
    #[inline]
    pub fn supply(&mut self, buffer: &mut Vec<u8>) {
        if buffer.capacity() == 0 {
            *buffer = self.spare.pop().unwrap_or_default();
            self.bytes -= buffer.capacity();
            self.unneeded = self.unneeded.min(self.spare.len());
        }
    }

    /// Frees the buffers that were not needed since the last call. They count against `maxmemory`.
    pub(super) fn trim(&mut self) {
        self.bytes -=
            self.spare.drain(..self.unneeded).map(|spare| spare.capacity()).sum::<usize>();
        self.unneeded = self.spare.len();
    }

    #[inline]
    pub fn recycle(&mut self, mut buffer: Vec<u8>) {
        if (1..=POOLED_LEN).contains(&buffer.capacity()) && self.bytes < POOL_BYTES {
            buffer.clear();
            self.bytes += buffer.capacity();
            self.spare.push(buffer);
        }
    }
}

/// Bytes to send in one go.
#[derive(Debug)]
pub enum Chunk {
    Buffer(Vec<u8>),
    Shared(Bytes),
}

impl Deref for Chunk {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Buffer(buffer) => buffer,
            Self::Shared(bytes) => bytes,
        }
    }
}

/// Replies that wait to be sent.
#[derive(Default)]
pub(super) struct Outbox {
    older: VecDeque<Chunk>,
    older_len: usize,
    newest: Vec<u8>,
}

impl Outbox {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.older_len + self.newest.len()
    }

    #[inline]
    pub(super) fn push(&mut self, piece: Piece, pool: &mut Pool) {
        match piece {
            Piece::Copied(bytes) => {
                if self.newest.len() >= CHUNK_LEN {
                    self.seal();
                }
                pool.supply(&mut self.newest);
                self.newest.extend_from_slice(bytes);
            }
            Piece::Shared(value) => {
                self.seal();
                self.enqueue(Chunk::Shared(value.clone()));
            }
        }
    }

    #[inline]
    pub(super) fn take(&mut self, pool: &mut Pool) -> Option<Chunk> {
        if self.older.is_empty() {
            return (!self.newest.is_empty())
                .then(|| Chunk::Buffer(std::mem::take(&mut self.newest)));
        }
        self.take_older(pool)
    }

    /// Small chunks are copied together here rather than when they are queued, so that a slow
    /// reader's backlog still shares its values with the keyspace.
    fn take_older(&mut self, pool: &mut Pool) -> Option<Chunk> {
        self.seal();
        pool.recycle(std::mem::take(&mut self.newest));
        let mut gathered = Vec::new();
        while let Some(small) =
            self.older.pop_front_if(|next| gathered.len() + next.len() < CHUNK_LEN)
        {
            pool.supply(&mut gathered);
            gathered.extend_from_slice(&small);
        }
        let chunk =
            if gathered.is_empty() { self.older.pop_front()? } else { Chunk::Buffer(gathered) };
        self.older_len -= chunk.len();
        Some(chunk)
    }

    /// Moves the newest bytes to the queue, in an allocation that fits them.
    #[cold]
    fn seal(&mut self) {
        if self.newest.len() >= CHUNK_LEN {
            let mut full = std::mem::take(&mut self.newest);
            full.shrink_to_fit();
            self.enqueue(Chunk::Buffer(full));
        } else if !self.newest.is_empty() {
            self.enqueue(Chunk::Buffer(self.newest.clone()));
            self.newest.clear();
        }
    }

    fn enqueue(&mut self, chunk: Chunk) {
        self.older_len += chunk.len();
        self.older.push_back(chunk);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trim_keeps_only_the_buffers_that_were_needed() {
        let (mut pool, mut buffer) = (Pool::default(), Vec::new());
        (0..3).for_each(|_| pool.recycle(Vec::with_capacity(100)));
        pool.trim();
        pool.supply(&mut buffer);
        pool.recycle(buffer);
        pool.trim();
        assert_eq!((pool.spare.len(), pool.bytes), (1, 100));
    }

    #[test]
    fn bytes_leave_in_the_order_they_came() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut outbox, mut pool) = (Outbox::default(), Pool::default());
        let (mut pushed, mut taken) = (Vec::new(), Vec::new());
        for round in 0..400 {
            let piece = Bytes::from(vec![round as u8; 1 << rng.u32(..20)]);
            pushed.extend_from_slice(&piece);
            outbox.push(
                if rng.bool() { Piece::Shared(&piece) } else { Piece::Copied(&piece) },
                &mut pool,
            );
            if rng.u8(..4) == 0 {
                taken.extend_from_slice(&outbox.take(&mut pool).unwrap());
            }
            assert_eq!(outbox.len(), pushed.len() - taken.len());
        }
        while let Some(chunk) = outbox.take(&mut pool) {
            taken.extend_from_slice(&chunk);
        }
        assert!(pushed == taken);
    }
}
