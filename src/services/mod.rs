//! What the server does besides running commands. Each service keeps its own state, and its
//! functions take the context that they need: a [`Job`](crate::engine::context::Job) off the cores,
//! or [`AllShards`](crate::engine::context::AllShards) on them.

pub mod cluster;
pub mod lifecycle;
pub mod persistence;
pub mod replication;
pub mod scheduler;
pub mod scripting;
pub mod telemetry;

use crate::engine::basis::Basis;
use crate::engine::context::{CommandTable, RenameError, ServerState, Services};
use crate::engine::core::Server;
use crate::services::cluster::{BusCell, Migrations};
use crate::services::lifecycle::ShutdownCell;
use crate::services::persistence::Persistence;
use crate::services::replication::Link;
use crate::services::scheduler::Scheduler;
use crate::services::scripting::Scripts;
use crate::services::telemetry::Telemetry;

/// Puts the engine together with every service.
pub fn assemble(
    commands: &'static CommandTable,
    basis: Basis,
    (cores, log_depth): (usize, usize),
    rng: &mut fastrand::Rng,
) -> Result<Server, RenameError> {
    let scheduler = Scheduler::default();
    let services = Services {
        scripting: Box::new(Scripts::new(cores)),
        persistence: Box::new(Persistence::new(scheduler.clone())),
        replication: Box::new(Link::new(cluster::adopt_slot_moves)),
        telemetry: Box::new(Telemetry::new(cores)),
        others: vec![
            Box::new(BusCell::new()),
            Box::new(Migrations::default()),
            Box::new(scheduler),
            Box::new(ShutdownCell::default()),
        ],
    };
    Ok(Server::new(ServerState::new(commands, basis, services, cores, rng)?, log_depth, rng))
}
