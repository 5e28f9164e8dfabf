//! Comparing bytes.

/// As `==`, for slices that are often empty. With AVX-512, `memcmp` takes a slow microcode path
/// for the dangling address of an empty one.
#[inline]
pub fn are_equal(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len() && (one.is_empty() || one == other)
}
