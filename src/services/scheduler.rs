//! The job that starts other jobs when they are due, and does the small things that come round.

use atomic_waker::AtomicWaker;

use crate::base::sync::{AtomicBool, Ordering};
use crate::base::{Millis, MonoMillis};
use crate::engine::context::Job;

const INTERVAL: Millis = Millis(100);

#[derive(Default)]
pub struct Keeper {
    is_nudged: AtomicBool,
    waker: AtomicWaker,
}

impl Keeper {
    /// Makes it look at once.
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

impl Job<'_> {
    /// Starts the jobs that last as long as the server. The data must have been loaded.
    pub fn start_upkeep(self) {
        self.start("aof-syncer", async |job| job.keep_aof_synced().await);
        self.start("keeper", async |job| job.keep().await);
    }

    async fn keep(self) {
        let Keeper { is_nudged, waker } = &*self.server.keeper;
        let (mut saving, mut replication) = Default::default();
        loop {
            self.tend_replicas(&mut replication);
            self.start_what_is_due(&mut saving);
            self.until(waker, INTERVAL, || is_nudged.swap(false, Ordering::Acquire).then_some(()))
                .await;
        }
    }
}
