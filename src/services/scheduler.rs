//! Timing for the job that starts other jobs when they are due.

use std::sync::Arc;

use atomic_waker::AtomicWaker;

use crate::base::sync::{AtomicBool, Ordering};
use crate::engine::prelude::*;

#[derive(Clone, Default)]
pub struct Scheduler {
    is_nudged: Arc<AtomicBool>,
    waker: Arc<AtomicWaker>,
}

impl Scheduler {
    /// Waits for a nudge, or else for `interval`.
    pub async fn wait(&self, job: Job<'_>, interval: Millis) {
        let is_nudged = || self.is_nudged.swap(false, Ordering::Acquire).then_some(());
        job.until(&self.waker, interval, is_nudged).await;
    }

    /// Makes the job look at once.
    pub fn nudge(&self) {
        self.is_nudged.store(true, Ordering::Release);
        self.waker.wake();
    }
}

/// Says yes at most once in a period.
#[derive(Default)]
pub struct Every(MonoMillis);

impl Every {
    pub fn is_due(&mut self, period: Millis, now: MonoMillis) -> bool {
        let is_due = now - self.0 >= period;
        if is_due {
            self.0 = now;
        }
        is_due
    }
}
