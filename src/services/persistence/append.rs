//! Keeping the append-only file written and synced, and turning it on and off.

use super::Purpose;
use crate::base::Millis;
use crate::control::Config;
use crate::control::config::AppendFsync;
use crate::engine::basis::Basis;
use crate::engine::context::{Ctx, Job};
use crate::engine::journal::AofFault;
use crate::services::scheduler::Every;
use crate::services::telemetry::Spike;

const SYNC_PERIOD: Millis = Millis(1000);
const INTERVAL: Millis = Millis(100);

impl Job<'_> {
    /// What a core does before it sends replies, if the journal needs it.
    pub fn flush_aof(self, basis: &Basis) {
        let syncs =
            basis.config.appendfsync == AppendFsync::Always && !self.spares_disk(&basis.config);
        let spike = if syncs { Spike::AofFsyncAlways } else { Spike::AofWrite };
        let flush = || self.server.journal.flush(syncs);
        match self.server.spikes.time(spike, &basis.config, self.host, flush) {
            Ok(()) if syncs => self.announce_progress(),
            Err(error) if syncs => self.host.abort(&format!(
                "cannot make the append-only file durable ({error}), and under appendfsync always \
                 no write may be acknowledged otherwise; free some space or mend the disk"
            )),
            // Writes are refused from here on.
            _ => {}
        }
    }

    pub async fn keep_aof_synced(self) {
        let (journal, mut period) = (&self.server.journal, Every::default());
        loop {
            let config = &self.basis().config;
            self.rest(if config.appendonly { INTERVAL } else { SYNC_PERIOD }).await;
            if matches!(journal.aof_report().fault, Some(AofFault::Write(_))) {
                _ = journal.retry_write();
            }
            // Under `always` this catches up after the policy has changed, or the disk was spared.
            if config.appendonly
                && config.appendfsync != AppendFsync::No
                && !self.spares_disk(config)
                && period.is_due(SYNC_PERIOD, self.host.mono_millis())
                && journal.sync().is_ok()
            {
                self.announce_progress();
            }
        }
    }

    fn spares_disk(self, config: &Config) -> bool {
        config.no_appendfsync_on_rewrite && self.server.persistence.is_running()
    }
}

impl Ctx<'_> {
    /// After `appendonly` has changed.
    pub fn follow_appendonly(&mut self) {
        let persistence = &self.server.persistence;
        // One that is running began under the other setting.
        persistence.cancel(|purpose| purpose == Purpose::Rewrite);
        persistence.status().is_rewrite_scheduled = self.config.appendonly;
        if !self.config.appendonly {
            self.mark(|journal| journal.close_aof());
        } else if !self.basis.mode.is_loading && !persistence.status().is_data_void {
            self.job().try_rewrite();
        }
        self.job().announce_progress();
    }
}
