//! What the 24 bits of access data in an entry mean: when it was last used, or how often.

use fastrand::Rng;

use crate::base::UnixMillis;
use crate::control::Config;
use crate::formats::rdb::Usage;

const CLOCK_MASK: u32 = (1 << 24) - 1;
/// The frequency of a new key, which keeps it from being the first victim.
const NEW_FREQUENCY: u32 = 5;

/// The rule in force at one moment. Under an LFU policy the bits are 16 of minutes and 8 of
/// logarithmic frequency; otherwise they are seconds.
#[derive(Debug, Clone, Copy)]
pub struct Access {
    seconds: u64,
    lfu: Option<Lfu>,
    /// Only a change counts as a use.
    follows_changes: bool,
}

#[derive(Debug, Clone, Copy)]
struct Lfu {
    log_factor: u64,
    decay_minutes: u32,
}

impl Access {
    #[inline]
    pub fn new(now: UnixMillis, config: &Config) -> Self {
        let lfu = config.maxmemory_policy.is_lfu().then(|| Lfu {
            log_factor: config.lfu_log_factor.into(),
            decay_minutes: config.lfu_decay_time,
        });
        let follows_changes = config.maxmemory_policy.is_lrm();
        Self { seconds: now.0 as u64 / 1000, lfu, follows_changes }
    }

    /// Whether using a key twice differs from using it once.
    pub(super) fn counts_uses(self) -> bool {
        self.lfu.is_some()
    }

    /// The bits for a key that has just been created.
    #[inline]
    pub fn fresh(self) -> u32 {
        match self.lfu {
            None => self.clock(),
            Some(_) => self.minutes() << 8 | NEW_FREQUENCY,
        }
    }

    /// The bits for a key that comes from a file or a payload. The other policy's data is ignored.
    pub fn restored(self, usage: Option<Usage>) -> u32 {
        match (usage, self.lfu) {
            (Some(Usage::Frequency(counter)), Some(_)) => self.minutes() << 8 | u32::from(counter),
            (Some(Usage::IdleSeconds(idle)), None) => {
                self.clock().wrapping_sub(idle.min(CLOCK_MASK.into()) as u32) & CLOCK_MASK
            }
            _ => self.fresh(),
        }
    }

    /// What a file records of a key with these bits.
    pub fn usage(self, bits: u32) -> Usage {
        match self.lfu {
            None => Usage::IdleSeconds(self.idle_seconds(bits).into()),
            Some(_) => Usage::Frequency(self.frequency(bits) as u8),
        }
    }

    /// The bits after one more use.
    #[inline]
    pub(super) fn touched(&self, bits: u32, rng: &mut Rng) -> u32 {
        match self.lfu {
            None if self.follows_changes => bits,
            None => self.clock(),
            Some(lfu) => self.counted(lfu, bits, rng),
        }
    }

    #[inline(never)]
    fn counted(&self, lfu: Lfu, bits: u32, rng: &mut Rng) -> u32 {
        let frequency = self.frequency(bits);
        let odds = u64::from(frequency.saturating_sub(NEW_FREQUENCY)) * lfu.log_factor;
        let rises = frequency < 255 && rng.u64(..=odds) == 0;
        self.minutes() << 8 | (frequency + u32::from(rises))
    }

    #[inline]
    pub(super) fn follows_changes(self) -> bool {
        self.follows_changes
    }

    /// The second of the last use, or the frequency and then the minute of the last use.
    pub(super) fn worth(self, bits: u32) -> u64 {
        if self.lfu.is_none() {
            return self.seconds.saturating_sub(self.idle_seconds(bits).into());
        }
        let unused = self.minutes().wrapping_sub(bits >> 8) & 0xffff;
        u64::from(self.frequency(bits)) << 48 | (self.seconds / 60).saturating_sub(unused.into())
    }

    pub fn idle_seconds(self, bits: u32) -> u32 {
        self.clock().wrapping_sub(bits) & CLOCK_MASK
    }

    /// What `OBJECT FREQ` shows: the counter, less one for each decay period without use.
    pub fn frequency(self, bits: u32) -> u32 {
        let unused = self.minutes().wrapping_sub(bits >> 8) & 0xffff;
        let periods = self.lfu.and_then(|lfu| unused.checked_div(lfu.decay_minutes));
        (bits & 0xff).saturating_sub(periods.unwrap_or(0))
    }

    #[inline]
    pub fn clock(self) -> u32 {
        self.seconds as u32 & CLOCK_MASK
    }

    fn minutes(self) -> u32 {
        (self.seconds / 60) as u32 & 0xffff
    }
}
