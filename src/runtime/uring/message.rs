//! What the kernel is told of a send from several places.

use arrayvec::ArrayVec;

use crate::engine::router::Chunk;

/// It points into the pieces that it was made of, and into itself.
pub(super) struct Message {
    header: libc::msghdr,
    pieces: ArrayVec<libc::iovec, { Chunk::MOST_PIECES }>,
}

impl Message {
    /// Of the first `room` bytes.
    pub fn of<'a>(pieces: impl Iterator<Item = &'a [u8]>, mut room: usize) -> Box<Self> {
        let pieces = pieces.map_while(|piece| {
            let iov_len = piece.len().min(room);
            room -= iov_len;
            (iov_len > 0)
                .then_some(libc::iovec { iov_base: piece.as_ptr().cast_mut().cast(), iov_len })
        });
        // SAFETY: all zeros is a header with no address, no pieces and no control data.
        Box::new(Self { header: unsafe { std::mem::zeroed() }, pieces: pieces.collect() })
    }

    pub fn header(&mut self) -> *const libc::msghdr {
        (self.header.msg_iov, self.header.msg_iovlen) =
            (self.pieces.as_mut_ptr(), self.pieces.len() as _);
        &raw const self.header
    }
}
