//! The digest of `DEBUG DIGEST`, which equals Redis's for the same data.

use sha1::{Digest as _, Sha1};

#[derive(Default)]
pub struct Digest(pub [u8; 20]);

impl Digest {
    pub fn hex(&self) -> String {
        self.0.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    pub fn of_pair(first: &[u8], second: &[u8]) -> Self {
        let mut digest = Self::default();
        digest.chain(first);
        digest.chain(second);
        digest
    }

    /// Takes in bytes whose place among the others does not matter.
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.iter_mut().zip(Sha1::digest(bytes)).for_each(|(own, other)| *own ^= other);
    }

    /// Takes in bytes whose place among the others matters.
    pub fn chain(&mut self, bytes: &[u8]) {
        self.add(bytes);
        self.0 = Sha1::digest(self.0).into();
    }
}
