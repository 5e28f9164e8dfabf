//! The options by which a write to a key or a field gives a deadline, or depends on what is there.

use crate::commands::parse::parse_int;
use crate::commands::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Presence {
    /// `NX`
    Absent,
    /// `XX`
    Present,
}

impl Presence {
    pub(super) fn holds(self, exists: bool) -> bool {
        exists == (self == Self::Present)
    }
}

/// What a write does to the deadline of its key or field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lifetime {
    Unlimited,
    Kept,
    Until(UnixMillis),
}

/// The options that say when `EXPIRE`, `HEXPIRE` and their relatives act.
#[derive(Default)]
pub(super) struct Condition {
    pub(super) nx: bool,
    xx: bool,
    pub(super) gt: bool,
    pub(super) lt: bool,
}

impl Condition {
    /// Notes an upper-case option, or says that it is not one of these.
    pub(super) fn accept(&mut self, option: &[u8]) -> bool {
        match option {
            b"NX" => self.nx = true,
            b"XX" => self.xx = true,
            b"GT" => self.gt = true,
            b"LT" => self.lt = true,
            _ => return false,
        }
        true
    }

    /// How many different options were given.
    pub(super) fn count(&self) -> usize {
        [self.nx, self.xx, self.gt, self.lt].into_iter().map(usize::from).sum()
    }

    /// Having no deadline counts as having the latest one.
    pub(super) fn allows(&self, current: Option<UnixMillis>, new: UnixMillis) -> bool {
        match current {
            None => !self.xx && !self.gt,
            Some(current) => !self.nx && (!self.gt || new > current) && (!self.lt || new < current),
        }
    }
}

/// The four ways in which a client can name a deadline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TimeForm {
    Seconds,
    Millis,
    UnixSeconds,
    UnixMillis,
}

impl TimeForm {
    /// The form that an upper-case option stands for.
    #[inline]
    pub(super) fn of_option(option: &[u8]) -> Option<Self> {
        match option {
            b"EX" => Some(Self::Seconds),
            b"PX" => Some(Self::Millis),
            b"EXAT" => Some(Self::UnixSeconds),
            b"PXAT" => Some(Self::UnixMillis),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn deadline(self, time: i64, now: UnixMillis) -> CmdResult<UnixMillis> {
        let millis = time.checked_mul(self.unit());
        let deadline = millis.and_then(|millis| millis.checked_add(self.origin(now)));
        deadline.map(UnixMillis).ok_or(CmdError::InvalidExpireTime)
    }

    /// Reads the time of an option such as `EX`, which unlike that of `EXPIRE` must be positive.
    #[inline]
    pub(super) fn parse(self, word: &[u8], now: UnixMillis) -> CmdResult<UnixMillis> {
        match parse_int(word)? {
            time @ 1.. => self.deadline(time, now),
            _ => Err(CmdError::InvalidExpireTime),
        }
    }

    /// A deadline in this form, to the nearest unit.
    pub(super) fn express(self, deadline: UnixMillis, now: UnixMillis) -> i64 {
        let millis = (deadline.0 - self.origin(now)).max(0);
        millis / self.unit() + i64::from(millis % self.unit() * 2 >= self.unit())
    }

    /// As [`Self::express`], for the deadline of a field, which is after `now`.
    pub(super) fn express_rounding_up(self, deadline: UnixMillis, now: UnixMillis) -> i64 {
        (deadline.0 - self.origin(now) + self.unit() - 1) / self.unit()
    }

    #[inline]
    fn unit(self) -> i64 {
        if matches!(self, Self::Seconds | Self::UnixSeconds) { 1000 } else { 1 }
    }

    #[inline]
    fn origin(self, now: UnixMillis) -> i64 {
        if matches!(self, Self::Seconds | Self::Millis) { now.0 } else { 0 }
    }
}

/// Whether giving a key this deadline deletes it instead. A key that already has a deadline lives
/// through that millisecond.
#[inline]
pub(super) fn is_due(deadline: UnixMillis, now: UnixMillis) -> bool {
    deadline <= now
}
