//! The CRC-64 that ends files and payloads.

use crc_fast::CrcAlgorithm::Crc64Redis;
use crc_fast::Digest;

use super::{HEADER_LEN, Version};

/// The checksum of the bytes so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Checksum(pub u64);

impl Checksum {
    pub fn of(bytes: &[u8]) -> Self {
        Self(crc_fast::checksum(Crc64Redis, bytes))
    }

    pub fn update(&mut self, bytes: &[u8]) {
        // This CRC has no final XOR, so its value is also its state.
        let mut digest = Digest::new_with_init_state(Crc64Redis, self.0);
        digest.update(bytes);
        self.0 = digest.finalize();
    }
}

/// The last eight bytes of a file of `file_len` bytes, once its header has been overwritten with
/// that of version `to`. `trailer` is what they are with the header of `from`.
pub fn amend_version(trailer: [u8; 8], file_len: u64, from: Version, to: Version) -> [u8; 8] {
    if trailer == [0; 8] {
        return trailer;
    }
    // The CRC is linear: it changes by the CRC of the difference, which is zeros after the header.
    let difference = Checksum::of(&from.header()).0 ^ Checksum::of(&to.header()).0;
    let zeros = file_len - (HEADER_LEN + trailer.len()) as u64;
    let change = crc_fast::checksum_combine(Crc64Redis, difference, 0, zeros);
    (u64::from_le_bytes(trailer) ^ change).to_le_bytes()
}
