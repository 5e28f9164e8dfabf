//! From an empty server to one that serves, with its lasting jobs.

use super::shutdown::Shutdown;
use crate::base::Millis;
use crate::base::sync::Mutex;
use crate::engine::basis::Basis;
use crate::engine::context::{CommandTable, Job, ServerState, Services};
use crate::engine::core::Server;
use crate::services::cluster::{BusCell, Migrations};
use crate::services::persistence::Persistence;
use crate::services::replication::Link;
use crate::services::scheduler::Scheduler;
use crate::services::scripting::Scripts;
use crate::services::telemetry::Telemetry;
use crate::services::{cluster, persistence, replication};

const INTERVAL: Millis = Millis(100);

/// Puts the engine together with every service.
pub fn assemble(
    commands: &'static CommandTable,
    basis: Basis,
    (cores, log_depth): (usize, usize),
    rng: &mut fastrand::Rng,
) -> Result<Server, String> {
    let scheduler = Scheduler::default();
    let services = Services {
        scripting: Box::new(Scripts::new(cores)),
        persistence: Box::new(Persistence::new(cores, scheduler.clone())),
        replication: Box::new(Link::new(cluster::adopt_slot_moves)),
        telemetry: Box::new(Telemetry::new(cores)),
        others: vec![
            Box::new(BusCell::new()),
            Box::new(Migrations::default()),
            Box::new(scheduler),
            Box::new(Mutex::new(None::<Shutdown>)),
        ],
    };
    Ok(Server::new(ServerState::new(commands, basis, services, cores, rng)?, log_depth, rng))
}

/// Loads what the files have, and starts all other jobs. The mode says `is_loading` until then.
/// A failure is one line that names the file and the cause.
pub async fn start_up(job: Job<'_>) -> Result<(), String> {
    persistence::restore_data(job).await?;
    let shortfall = replication::read_shortfall(job);
    let finish = job.ask(move |ctx| {
        ctx.change_mode(|mode| mode.is_loading = false);
        replication::start_following(ctx);
        cluster::join_cluster(ctx);
        replication::resume_shortfall(ctx, shortfall);
    });
    finish.get().await;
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
        job.service::<Scheduler>().wait(job, INTERVAL).await;
    }
}
