//! Data in files.

pub mod aof;
pub mod rdb;

use std::io::{self, BufRead, Read};

/// Appends `len` bytes, or returns false if the input ends first. Memory grows only as bytes
/// arrive, whatever `len` claims.
#[inline]
fn read_more(input: &mut impl BufRead, len: u64, bytes: &mut Vec<u8>) -> io::Result<bool> {
    match input.fill_buf() {
        Ok(buffer) if buffer.len() as u64 >= len => {
            bytes.extend_from_slice(&buffer[..len as usize]);
            input.consume(len as usize);
            Ok(true)
        }
        Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
        _ => Ok(input.take(len).read_to_end(bytes)? as u64 == len),
    }
}
