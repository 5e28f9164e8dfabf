//! A core's thread: sockets in, a turn, sockets out.

use std::sync::Arc;
use std::thread::yield_now;
use std::time::Duration;

use super::driver::Driver;
use super::machine::Machine;
use super::process::Liveness;
use super::shared_cpu::Turns;
use super::sockets::Sockets;
use crate::base::{Clock, ShardId};
use crate::engine::core::{Core, Server};

pub(super) fn run<D: Driver>(
    id: ShardId,
    server: Arc<Server>,
    machine: Arc<Machine>,
    driver: D,
    mut turns: Option<Turns>,
) {
    let mut sockets = Sockets::new(id, Arc::clone(&server.state), Arc::clone(&machine), driver);
    let mut core = Core::new(id, server, Arc::clone(&machine));
    sockets.exchange(&mut core.router, None);
    let mut liveness = Liveness::of_this_thread();
    loop {
        liveness.begin_turn();
        let started = machine.stopwatch();
        core.turn(&mut |router| {
            // A connection must not stay halted for as long as a script runs.
            sockets.cancel_moves(router);
            sockets.exchange(router, None)
        });
        sockets.balance(&mut core.router);
        let (now, served) = (core.router.now(), core.router.flagged_count());
        let gives_way = turns.as_mut().is_some_and(|turns| turns.gives_way(served, now));
        sockets.run_actions(&mut core.router);
        core.count_turn(machine.nanos_since(started));
        if let Some(turns) = turns.as_ref().filter(|_| gives_way) {
            turns.give_way(|| sockets.flush(), yield_now);
        }
        let sleeps = !gives_way && sockets.may_sleep() && core.try_sleep();
        let alarm = sleeps.then(|| {
            liveness.fall_asleep();
            // Polling would take a shared CPU from cores that have work.
            let micros = turns.as_ref().map_or(core.router.basis().config.busy_poll_micros, |_| 0);
            sockets.fall_asleep(core.deadline(), Duration::from_micros(micros.into()))
        });
        if !sockets.exchange(&mut core.router, alarm) {
            return;
        } else if sleeps {
            core.rise();
        }
    }
}
