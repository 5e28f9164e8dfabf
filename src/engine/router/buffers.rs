//! Buffers for connections' bytes. An idle connection has none.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::engine::session::Output;
use crate::protocol::resp::Piece;

/// How much is copied together, and how much is put in one send with shared values.
const CHUNK_LEN: usize = 256 * 1024;
const SEVERAL_LEN: usize = 1 << 20;
/// The most bytes of spare buffers that a core keeps, and the largest that it keeps.
const POOL_BYTES: usize = 4 << 20;
const POOLED_LEN: usize = 2 * CHUNK_LEN;

/// Spare buffers. The last one returned is the first one reused, since it is still in the cache.
pub struct Pool {
    spare: Vec<Vec<u8>>,
    bytes: usize,
    limit: usize,
    /// How many of the oldest have not been needed since the last trim.
    unneeded: usize,
    /// How often it has had none to give since then.
    misses: usize,
}

impl Pool {
    pub fn with_limit(limit: usize) -> Self {
        Self { spare: Vec::new(), bytes: 0, limit: limit.min(POOL_BYTES), unneeded: 0, misses: 0 }
    }

    /// Gives `buffer` an allocation, if it has none.
    #[inline]
    pub fn supply(&mut self, buffer: &mut Vec<u8>) {
        if buffer.capacity() == 0 {
            self.misses += usize::from(self.spare.is_empty());
            *buffer = self.spare.pop().unwrap_or_default();
            self.bytes -= buffer.capacity();
            self.unneeded = self.unneeded.min(self.spare.len());
        }
    }

    /// Frees the buffers that were not needed since the last call. They count against `maxmemory`.
    /// Says how many new ones were needed, and how many it has freed.
    pub fn trim(&mut self) -> (usize, usize) {
        let counts = (std::mem::take(&mut self.misses), self.unneeded);
        self.bytes -=
            self.spare.drain(..self.unneeded).map(|spare| spare.capacity()).sum::<usize>();
        self.unneeded = self.spare.len();
        counts
    }

    #[inline]
    pub fn recycle(&mut self, mut buffer: Vec<u8>) {
        if (1..=POOLED_LEN).contains(&buffer.capacity())
            && self.bytes + buffer.capacity() <= self.limit
        {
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
    /// Of the other two kinds, and at most [`Chunk::MOST_PIECES`].
    Several(Vec<Chunk>),
}

impl Chunk {
    pub const MOST_PIECES: usize = 64;

    #[inline]
    pub fn size(&self) -> usize {
        self.as_one().map_or_else(|| self.pieces_from(0).map(<[u8]>::len).sum(), <[u8]>::len)
    }

    fn shared_size(&self) -> usize {
        match self {
            Self::Buffer(_) => 0,
            Self::Shared(bytes) => bytes.len(),
            Self::Several(all) => all.iter().map(Self::shared_size).sum(),
        }
    }

    /// All its bytes, unless it has several pieces.
    #[inline]
    pub fn as_one(&self) -> Option<&[u8]> {
        match self {
            Self::Buffer(buffer) => Some(buffer),
            Self::Shared(bytes) => Some(bytes),
            Self::Several(_) => None,
        }
    }

    /// What is left of it after so many bytes.
    #[inline]
    pub fn pieces_from(&self, mut skipped: usize) -> impl Iterator<Item = &[u8]> {
        let all = if let Self::Several(all) = self { &all[..] } else { std::slice::from_ref(self) };
        all.iter().filter_map(Self::as_one).filter_map(move |piece| {
            let rest = piece.get(skipped..).filter(|rest| !rest.is_empty());
            skipped = skipped.saturating_sub(piece.len());
            rest
        })
    }
}

/// Replies that wait to be sent.
#[derive(Default)]
pub(super) struct Outbox {
    older: VecDeque<Chunk>,
    older_len: usize,
    newest: Vec<u8>,
    /// Of the shared pieces here, and of those that are being sent.
    shared_len: usize,
}

impl Outbox {
    #[inline]
    pub fn len(&self) -> usize {
        self.older_len + self.newest.len()
    }

    #[inline]
    pub fn push(&mut self, piece: Piece, pool: &mut Pool) {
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
                self.shared_len += value.len();
                self.enqueue(Chunk::Shared(value.clone()));
            }
        }
    }

    /// Takes a buffer over, with no copy.
    pub fn push_buffer(&mut self, buffer: Vec<u8>) {
        self.seal();
        self.enqueue(Chunk::Buffer(buffer));
    }

    pub fn append(&mut self, mut later: Self) {
        self.seal();
        later.seal();
        self.shared_len += later.shared_len;
        later.older.into_iter().for_each(|chunk| self.enqueue(chunk));
    }

    #[inline]
    pub fn take(&mut self, pool: &mut Pool) -> Option<Chunk> {
        if self.older.is_empty() {
            return self.take_only_buffer().map(Chunk::Buffer);
        }
        self.take_older(pool)
    }

    pub fn on_sent(&mut self, chunk: &Chunk) {
        self.shared_len = self.shared_len.saturating_sub(chunk.shared_size());
    }

    pub fn describe(&self) -> Output {
        let (buffered, capacity) = (self.newest.len(), self.newest.capacity());
        Output { buffered, capacity, chunks: self.older.len(), shared: self.shared_len }
    }

    /// All that it has, if that is one buffer.
    #[inline]
    pub fn take_only_buffer(&mut self) -> Option<Vec<u8>> {
        (self.older.is_empty() && !self.newest.is_empty()).then(|| std::mem::take(&mut self.newest))
    }

    fn take_older(&mut self, pool: &mut Pool) -> Option<Chunk> {
        self.seal();
        pool.recycle(std::mem::take(&mut self.newest));
        let (mut several, mut len) = (Vec::new(), 0);
        // The end of a long value's reply goes with it.
        while several.len() < Chunk::MOST_PIECES
            && let Some(next) =
                self.older.pop_front_if(|next| len < SEVERAL_LEN || next.size() <= 2)
        {
            len += next.size();
            several.push(next);
        }
        self.older_len -= len;
        Some(Chunk::Several(several))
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
        self.older_len += chunk.size();
        self.older.push_back(chunk);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trim_keeps_only_the_buffers_that_were_needed() {
        let (mut pool, mut buffer) = (Pool::with_limit(1000), Vec::new());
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
        let (mut outbox, mut pool) = (Outbox::default(), Pool::with_limit(usize::MAX));
        let (mut pushed, mut taken) = (Vec::new(), Vec::<u8>::new());
        for round in 0..400 {
            let piece = Bytes::from(vec![round as u8; 1 << rng.u32(..20)]);
            pushed.extend_from_slice(&piece);
            outbox.push(
                if rng.bool() { Piece::Shared(&piece) } else { Piece::Copied(&piece) },
                &mut pool,
            );
            if rng.u8(..4) == 0 {
                taken.extend(outbox.take(&mut pool).unwrap().pieces_from(0).flatten());
            }
            assert_eq!(outbox.len(), pushed.len() - taken.len());
        }
        while let Some(chunk) = outbox.take(&mut pool) {
            taken.extend(chunk.pieces_from(0).flatten());
        }
        assert!(pushed == taken);
    }
}
