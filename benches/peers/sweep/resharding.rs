//! Moving slots between the two nodes of a cluster, with `redis-cli --cluster reshard`.

use std::process::Command;
use std::time::Instant;

use tempfile::TempDir;

use super::script::Connection;
use super::{Costs, Start, cpu_micros, least_of_turns};
use crate::failover::until;
use crate::{KEYS, Server, free_port, installed};

/// The commands on keys that this stands for.
pub const COMMANDS: &str = "MIGRATE; RESTORE-ASKING";
const SLOTS: usize = 200;

/// A call is the move of one slot. Much of it is waiting, so the time on the clock has a row too.
pub fn measure(filter: &str, start: Start) -> Vec<(String, Costs)> {
    let name = format!("Resharding: one of {SLOTS} slots");
    if !name.contains(filter) {
        return Vec::new();
    }
    let dirs = [(); 4].map(|()| TempDir::new().unwrap());
    let buses = [(); 4].map(|()| free_port().to_string());
    let flags = |at: usize| {
        let fixed = ["--cluster-enabled", "yes", "--enable-debug-command", "yes"];
        [&fixed[..], &["--cluster-port", &buses[at], "--dir", dirs[at].path().to_str().unwrap()]]
            .concat()
    };
    let [[own_source, redis_source], [own_target, redis_target]] =
        [0, 1].map(|at| start([&flags(at), &flags(at + 2)]));
    let clusters = [[own_source, own_target], [redis_source, redis_target]];
    join(&clusters[0], &buses[1]);
    join(&clusters[1], &buses[3]);

    let mut elapsed = [f64::MAX; 2];
    let costs = least_of_turns(|at| {
        let micros = cpu_micros(&clusters[at], || {
            let started = Instant::now();
            reshard(&clusters[at])?;
            elapsed[at] = elapsed[at].min(started.elapsed().as_secs_f64() * 1e6);
            Ok(())
        });
        Ok(micros? / SLOTS as f64)
    });
    let elapsed = [0, 1].map(|at| costs[at].clone().map(|_| elapsed[at] / SLOTS as f64));
    vec![(format!("{name}, by the clock"), elapsed), (name, costs)]
}

/// The source has all the keys, and all the slots but one.
fn join([source, target]: &[Server; 2], target_bus: &str) {
    let run = |server: &Server, script: &str| Connection::to(server.port).run(script).unwrap();
    run(target, "CLUSTER SET-CONFIG-EPOCH 2; CLUSTER ADDSLOTS 16383");
    run(source, "CLUSTER SET-CONFIG-EPOCH 1; CLUSTER ADDSLOTSRANGE 0 16382");
    run(source, &format!("CLUSTER MEET 127.0.0.1 {} {target_bus}", target.port));
    until(|| [source, target].iter().all(|it| run(it, "CLUSTER INFO")[0].contains("state:ok")));
    run(source, &format!("DEBUG POPULATE {KEYS}"));
}

fn reshard(nodes: &[Server; 2]) -> Result<(), String> {
    let [from, to] = nodes.each_ref().map(|it| Connection::to(it.port).run("CLUSTER MYID"));
    let (from, to, port) = (from?.concat(), to?.concat(), nodes[0].port);
    let arguments = format!(
        "--cluster reshard 127.0.0.1:{port} --cluster-from {from} --cluster-to {to} \
         --cluster-slots {SLOTS} --cluster-yes"
    );
    let output =
        Command::new(installed("redis", "cli")).args(arguments.split(' ')).output().unwrap();
    let complaint = || String::from_utf8_lossy(&output.stdout).lines().last().unwrap_or("").into();
    output.status.success().then_some(()).ok_or_else(complaint)
}
