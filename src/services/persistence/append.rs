//! Keeping the append-only file written and synced, and turning it on and off.

use std::future::poll_fn;
use std::task::Poll;

use super::Purpose;
use super::rewrite::try_rewrite;
use super::status::Persistence;
use crate::control::config::AppendFsync;
use crate::engine::journal::AofFault;
use crate::engine::prelude::*;
use crate::engine::spike::Spike;
use crate::services::scheduler::Every;

const SYNC_PERIOD: Millis = Millis(1000);
const INTERVAL: Millis = Millis(100);

/// Writes what has been committed as soon as there is any, and lets the replies that waited for it go.
pub async fn keep_aof_written(job: Job<'_>) {
    let (journal, mut basis) = (&job.server.journal, job.basis());
    let mut latest = job.basis();
    loop {
        poll_fn(|context| {
            journal.writer().register(context.waker());
            if journal.needs_flush() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        job.server.basis.refresh(&mut basis);
        let config = &basis.config;
        let syncs = must_sync(job, config);
        // The policy may change before the bytes are taken, and some of them be written under the new one.
        let mut now_syncs = || {
            job.server.basis.refresh(&mut latest);
            must_sync(job, &latest.config)
        };
        let spike = if syncs { Spike::AofFsyncAlways } else { Spike::AofWrite };
        let mut flush = || {
            if let Some(delay) = config.aof_flush_delay {
                job.host.pause(delay);
            }
            journal.flush(|| syncs || now_syncs())
        };
        let flushed = job.time(spike, config, || match syncs {
            true => job.service::<Persistence>().slow_syncs.watch(job.host, flush),
            false => flush(),
        });
        match flushed {
            Ok(cores) => job.wake_cores(cores),
            Err(error) => {
                return job.host.abort(&format!(
                    "cannot make the append-only file durable ({error}), and under appendfsync always \
                     no write may be acknowledged otherwise; free some space or mend the disk"
                ));
            }
        }
        if syncs {
            job.announce_progress();
        }
    }
}

pub async fn keep_aof_synced(job: Job<'_>) {
    let (journal, mut period) = (&job.server.journal, Every::default());
    loop {
        let config = &job.basis().config;
        job.rest(if config.appendonly { INTERVAL } else { SYNC_PERIOD }).await;
        if matches!(journal.aof_report().fault, Some(AofFault::Write(_))) {
            _ = journal.catch_up();
        }
        // Under `always` this catches up after the policy has changed, or the disk was spared.
        if config.appendonly
            && config.appendfsync != AppendFsync::No
            && !spares_disk(job, config)
            && period.is_due(SYNC_PERIOD, job.host.mono_millis())
            && job.service::<Persistence>().slow_syncs.watch(job.host, || journal.sync()).is_ok()
        {
            job.announce_progress();
        }
    }
}

fn must_sync(job: Job, config: &Config) -> bool {
    config.appendfsync == AppendFsync::Always && !spares_disk(job, config)
}

fn spares_disk(job: Job, config: &Config) -> bool {
    config.no_appendfsync_on_rewrite && job.service::<Persistence>().is_running()
}

/// After `appendonly` has changed.
pub fn follow_appendonly(ctx: &mut AllShards) {
    let persistence = ctx.service::<Persistence>();
    // One that is running began under the other setting.
    persistence.cancel(|purpose| purpose == Purpose::Rewrite);
    persistence.status().is_rewrite_scheduled = ctx.config.appendonly;
    if !ctx.config.appendonly {
        ctx.mark(|journal| journal.close_aof());
    } else if !ctx.basis.mode.is_loading && !persistence.status().is_data_void {
        try_rewrite(ctx.job());
    }
    ctx.job().announce_progress();
}
