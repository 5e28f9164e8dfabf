//! The sizes that blocks come in.

/// The largest block that a slab holds, and the largest that an arena does.
pub(super) const LARGEST_SMALL: usize = 8 << 10;
pub(super) const LARGEST: usize = 16 << 20;
/// Those of slabs.
pub(super) const CLASSES: usize = class_of(LARGEST_SMALL) + 1;

/// The size of the block that holds `size` bytes: a multiple of 8 up to 64, and from there one
/// of four steps per doubling, as in mimalloc.
#[inline]
pub const fn size_class(size: usize) -> usize {
    let spare = if size <= 64 { 7 } else { usize::MAX >> ((size - 1).leading_zeros() + 3) };
    (size + spare) & !spare
}

/// The number of the class of `size`, which is not zero.
#[inline]
pub(super) const fn class_of(size: usize) -> usize {
    let last = size - 1;
    if size <= 64 {
        return last / 8;
    }
    let shift = last.ilog2() as usize - 2;
    4 * shift + (last >> shift) - 12
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_block_size_has_the_next_number() {
        assert_eq!(class_of(1), 0);
        for size in 2..=LARGEST {
            let is_first_of_class = size_class(size) != size_class(size - 1);
            assert_eq!(class_of(size), class_of(size - 1) + usize::from(is_first_of_class));
        }
    }
}
