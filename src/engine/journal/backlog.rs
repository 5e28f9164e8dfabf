//! The latest bytes of the replication stream, which all replicas read.

use std::collections::VecDeque;

const BLOCK_LEN: usize = 16 * 1024;

pub(super) struct Backlog {
    /// All but the last are full.
    blocks: VecDeque<Vec<u8>>,
    /// How many bytes of the stream came before the first block.
    start: u64,
    /// A trimmed block, to be used again.
    spare: Vec<u8>,
}

impl Backlog {
    pub(super) fn starting_at(start: u64) -> Self {
        Self { blocks: VecDeque::new(), start, spare: Vec::new() }
    }

    pub(super) fn start(&self) -> u64 {
        self.start
    }

    pub(super) fn memory_usage(&self) -> usize {
        let list = self.blocks.capacity() * size_of::<Vec<u8>>();
        list + self.blocks.len() * BLOCK_LEN + self.spare.capacity()
    }

    #[inline]
    pub(super) fn push(&mut self, mut bytes: &[u8]) {
        loop {
            if let Some(last) = self.blocks.back_mut() {
                let (fitting, rest) = bytes.split_at(bytes.len().min(BLOCK_LEN - last.len()));
                last.extend_from_slice(fitting);
                bytes = rest;
            }
            if bytes.is_empty() {
                return;
            }
            self.spare.reserve_exact(BLOCK_LEN);
            self.blocks.push_back(std::mem::take(&mut self.spare));
        }
    }

    /// Up to `len` bytes from `offset` on, which is not before the start.
    pub(super) fn read(&self, offset: u64, len: usize) -> impl Iterator<Item = &[u8]> {
        let mut at = (offset - self.start) as usize;
        let end = at + len;
        std::iter::from_fn(move || {
            let rest = self.blocks.get(at / BLOCK_LEN)?.get(at % BLOCK_LEN..)?;
            let piece = &rest[..rest.len().min(end - at)];
            at += piece.len();
            (!piece.is_empty()).then_some(piece)
        })
    }

    /// Drops the blocks that end by `offset`, which is not past the end.
    pub(super) fn trim_to(&mut self, offset: u64) {
        while self.start + BLOCK_LEN as u64 <= offset
            && let Some(mut block) = self.blocks.pop_front()
        {
            self.start += BLOCK_LEN as u64;
            block.clear();
            self.spare = block;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_is_not_trimmed_reads_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut backlog, mut stream) = (Backlog::starting_at(7), vec![0; 7]);
        for _ in 0..300 {
            let more = Vec::from_iter((0..1 << rng.u32(..16)).map(|_| rng.u8(..)));
            backlog.push(&more);
            stream.extend(more);
            let kept = rng.usize(backlog.start() as usize..=stream.len());
            backlog.trim_to(kept as u64);
            for len in [stream.len() - kept, rng.usize(..=stream.len() - kept)] {
                let read = Vec::from_iter(backlog.read(kept as u64, len)).concat();
                assert!(read == stream[kept..][..len]);
            }
            assert!(kept - (backlog.start() as usize) < BLOCK_LEN);
        }
    }
}
