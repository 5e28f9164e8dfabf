//! The time of rounds, which goes back only when the wall clock has been set back.

use crate::base::UnixMillis;

/// They last until the year 2527.
const TIME_BITS: u32 = 44;

/// A reading of the wall clock, with its *era*: how often the clock had been set back before.
///
/// Every reading of an era is later than all those of the eras before. A step of the clock thus
/// takes effect at one point of the log, even while other cores append readings from before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RoundTime(pub(super) u64);

impl RoundTime {
    #[inline]
    pub fn new(era: u64, time: UnixMillis) -> Self {
        Self(era << TIME_BITS | time.0.clamp(0, (1 << TIME_BITS) - 1).unsigned_abs())
    }

    #[inline]
    pub fn time(self) -> UnixMillis {
        UnixMillis((self.0 % (1 << TIME_BITS)).cast_signed())
    }

    /// The count of eras may wrap, since those in the log at one moment are close together.
    #[inline]
    pub fn or_later(self, other: Self) -> Self {
        if other.0.wrapping_sub(self.0).cast_signed() > 0 { other } else { self }
    }
}
