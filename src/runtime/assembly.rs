//! Puts a server together, and starts its cores.

use std::sync::{Arc, mpsc};
use std::{io, thread};

use super::cpus::Placement;
use super::driver::Driver;
use super::error::StartError;
use super::machine::Machine;
use super::shared_cpu::Turns;
use super::{event_loop, pages};
use crate::base::ShardId;
use crate::control::acl::Users;
use crate::control::{Config, Control};
use crate::engine::basis::{Basis, Mode};
use crate::engine::core::Server;
use crate::services::cluster::membership::Cluster;
use crate::services::scripting::interpreter::STACK_BYTES;
use crate::storage::heap;
use crate::{commands, services};

/// A server that has yet to load its data. `node` is there in cluster mode.
pub(super) fn assemble(
    config: &Config,
    users: Users,
    node: Option<&Cluster>,
    rng: &mut fastrand::Rng,
) -> Result<Arc<Server>, StartError> {
    let mut control = Control { users, ..Control::new(config.clone()) };
    if let Some(view) = node.map(Cluster::view) {
        control.topology = Some(Arc::new(view.topology));
        control.config.replicaof = view.primary;
        control.config.databases = 1;
    }
    let basis = Basis::new(control, Mode { is_loading: true, ..Mode::default() });
    let size = (config.shards.map_or(1, usize::from), Server::LOG_DEPTH);
    Ok(Arc::new(services::assemble(commands::table(), basis, size, rng)?))
}

/// Returns once every core is ready.
pub(super) fn start_cores<D: Driver>(
    placement: &Placement,
    binds_heaps: bool,
    server: &Arc<Server>,
    machine: &Arc<Machine>,
) -> io::Result<Vec<thread::JoinHandle<()>>> {
    let mut turns = Turns::for_cores(&placement.fixed_cpus().unwrap_or_default()).into_iter();
    let start = |id: ShardId| {
        let turns = turns.next().flatten();
        let (server, machine) = (Arc::clone(server), Arc::clone(machine));
        let (placement, (report, outcome)) = (placement.clone(), mpsc::channel());
        let thread = thread::Builder::new()
            .name(format!("core-{}", id.index()))
            .stack_size(STACK_BYTES)
            .spawn(move || {
                heap::make_home(id);
                if placement.enter(id) && binds_heaps {
                    pages::bind_heap(id);
                }
                // A ring belongs to the thread that makes it.
                match D::new(machine.doorbell(id)) {
                    Ok(driver) => {
                        _ = report.send(Ok(()));
                        event_loop::run(id, server, machine, driver, turns);
                    }
                    Err(error) => _ = report.send(Err(error)),
                }
            })?;
        outcome.recv().map_err(io::Error::other)?.map(|()| thread)
    };
    ShardId::all(placement.shards).map(start).collect()
}
