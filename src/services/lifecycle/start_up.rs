//! From an empty server to one that serves, with its lasting jobs.

use crate::base::Millis;
use crate::engine::context::Job;
use crate::services::persistence::{LoadError, Persistence};
use crate::services::scheduler::Scheduler;
use crate::services::{cluster, persistence, replication};

const INTERVAL: Millis = Millis(100);

/// Loads what the files have, and starts all other jobs. The mode says `is_loading` until then.
pub async fn start_up(job: Job<'_>) -> Result<(), LoadError> {
    job.start("aof-writer", async |job| persistence::keep_aof_written(job).await);
    persistence::restore_data(job).await?;
    let shortfall = replication::read_shortfall(job);
    let finish = job.ask(move |ctx| {
        ctx.change_mode(|mode| mode.is_loading = false);
        replication::start_following(ctx);
        cluster::join_cluster(ctx);
        replication::resume_shortfall(ctx, shortfall);
    });
    finish.await;
    job.start("aof-syncer", async |job| persistence::keep_aof_synced(job).await);
    job.start("keeper", async |job| run_scheduler(job).await);
    job.start("pacer", async |job| persistence::pace_writes(job).await);
    Ok(())
}

/// Starts other jobs when they are due, and does the small things that come round.
async fn run_scheduler(job: Job<'_>) {
    let (mut saving, mut replication) = Default::default();
    loop {
        replication::tend_replicas(job, &mut replication);
        persistence::start_what_is_due(job, &mut saving);
        job.service::<Persistence>().slow_syncs.log_delays(job.host.mono_millis());
        job.service::<Scheduler>().wait(job, INTERVAL).await;
    }
}
