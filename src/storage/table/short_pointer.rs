//! A pointer in six bytes, so that nine items and their tags fit in a cache line.

use std::num::NonZeroU32;
use std::ptr::{self, NonNull};

use crate::base::cache;

/// Linux gives a process addresses of 47 bits unless it asks for more, and the allocator aligns
/// every block to 8.
const ADDRESS: usize = (1 << 47) - 8;
/// Always set, so that `None` can be zero.
const PRESENT: NonZeroU32 = NonZeroU32::MIN;
const FLAG: u32 = 2;

/// The address of a block, and one flag that can be read without waiting for the block.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, packed(2))]
pub struct ShortPointer {
    low: NonZeroU32,
    high: u16,
}

impl ShortPointer {
    #[inline(always)]
    pub fn new(block: NonNull<u8>, flag: bool) -> Self {
        let address = block.as_ptr().expose_provenance();
        assert!(address & !ADDRESS == 0, "a block is aligned, and in the low half of 48 bits");
        let low = PRESENT | address as u32 | if flag { FLAG } else { 0 };
        Self { low, high: (address >> 32) as u16 }
    }

    #[inline(always)]
    pub fn get(self) -> *mut u8 {
        let low = self.low.get() & ADDRESS as u32;
        ptr::with_exposed_provenance_mut(usize::from(self.high) << 32 | low as usize)
    }

    /// Starts loading the line of the block's word at `offset`. The flags can stay, since they lead no
    /// further than that word.
    #[inline(always)]
    pub fn prefetch(self, offset: usize) {
        let address = (usize::from(self.high) << 32) + self.low.get() as usize + offset;
        cache::prefetch(ptr::without_provenance::<u8>(address));
    }

    #[inline(always)]
    pub fn flag(self) -> bool {
        self.low.get() & FLAG != 0
    }

    #[inline(always)]
    pub fn set_flag(&mut self, flag: bool) {
        self.low = PRESENT | self.low.get() & !FLAG | if flag { FLAG } else { 0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_comes_back_with_either_flag() {
        for (address, flag) in [(8, true), (1 << 32, false), (ADDRESS, true), (ADDRESS, false)] {
            let block = NonNull::new(ptr::without_provenance_mut(address)).unwrap();
            let mut pointer = ShortPointer::new(block, flag);
            assert_eq!((pointer.get().addr(), pointer.flag()), (address, flag));
            pointer.set_flag(!flag);
            assert_eq!((pointer.get().addr(), pointer.flag()), (address, !flag));
        }
    }
}
