//! How long a core's steps take, which decides whether it runs other shards or wakes their homes.
//!
//! A wake-up costs as much as dozens of quick commands, so a core usually runs a sleeping home's
//! steps itself. When steps are long, that would leave the work of many cores to one.

/// One run of steps in this many is timed, and all are while they are long.
const SAMPLING: u8 = 8;
/// In nanoseconds: a step that is worth a wake-up, and how long all of a round's must take.
const LONG_STEP: u64 = 10_000;
const LONG_ROUND: u64 = 60_000;
/// How long a core runs steps before it looks at its sockets again, and how many at most.
const TIME_BUDGET: u64 = 400_000;
const STEP_BUDGET: usize = 32;

#[derive(Default)]
pub(super) struct Pace {
    /// A moving mean.
    step_nanos: u64,
    untimed: u8,
}

impl Pace {
    /// Whether the next run of steps should be timed.
    #[inline]
    pub fn wants_sample(&self) -> bool {
        self.untimed >= SAMPLING || self.step_nanos >= LONG_STEP
    }

    #[inline]
    pub fn note(&mut self, steps: usize, nanos: Option<u64>) {
        match nanos {
            _ if steps == 0 => {}
            None => self.untimed += 1,
            // One step that was preempted must not count for long.
            Some(nanos) => {
                let mean =
                    (nanos / steps as u64).min(TIME_BUDGET).min(8 * self.step_nanos + LONG_STEP);
                (self.step_nanos, self.untimed) = ((3 * self.step_nanos + mean) / 4, 0);
            }
        }
    }

    /// Whether homes should run so many steps themselves.
    #[inline]
    pub fn is_worth_waking(&self, steps: usize) -> bool {
        self.step_nanos >= LONG_STEP && self.step_nanos * steps as u64 >= LONG_ROUND
    }

    #[inline]
    pub fn budget(&self) -> usize {
        match self.step_nanos {
            ..LONG_STEP => STEP_BUDGET,
            nanos => (TIME_BUDGET / nanos).clamp(1, STEP_BUDGET as u64) as usize,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn homes_are_woken_while_steps_are_long_and_not_for_one_hiccup() {
        let mut pace = Pace::default();
        let mut run = |times: usize, nanos| {
            (0..times).for_each(|_| pace.note(1, Some(nanos)));
            (pace.is_worth_waking(1), pace.budget())
        };
        assert_eq!([run(9, 500), run(1, 5_000_000)], [(false, STEP_BUDGET); 2]);
        assert_eq!(run(20, 2_000_000), (true, 1));
        assert_eq!(run(20, 500), (false, STEP_BUDGET));
    }
}
