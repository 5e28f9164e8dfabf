//! What a load costs on one core, with the real commands of `slotwise bench`.

use std::{fs, thread};

use serde_json::Value;
use slotwise::runtime::cpus;

use crate::loads::{Load, Real};
use crate::server::{Server, slotwise};

/// A debug build would take minutes to fill a million keys.
const KEYS: usize = if cfg!(debug_assertions) { 10_000 } else { 1_000_000 };
const TURNS: usize = 3;

/// Of one request.
#[derive(Clone, Copy)]
pub struct Cost {
    /// Of the server's CPU time.
    pub nanos: f64,
    pub journal_bytes: f64,
}

/// The median turn at each depth of pipeline.
pub fn measure<const N: usize>(load: &Load, real: &Real, pipelines: [usize; N]) -> [Cost; N] {
    let cpus = cpus::allowed().expect("the affinity can be read");
    let [server_cpu, client_cpu, ..] = cpus[..] else { panic!("this needs two CPUs") };
    // A child starts with the affinity of its parent's thread.
    let pinned = || {
        cpus::confine(&[server_cpu]).unwrap();
        let server = Server::start(1, load.has_journal);
        cpus::confine(&[client_cpu]).unwrap();
        bench(&server, &format!("{} --fill --seconds 0.01", real.flags));
        pipelines.map(|pipeline| {
            // Another seed each turn, so that its keys are not in the cache.
            let flags = |seed| format!("{} --pipeline {pipeline} --seed {seed}", real.flags);
            let mut turns: [_; TURNS] = std::array::from_fn(|at| turn(&server, load, &flags(at)));
            turns.sort_by(|one, other| one.nanos.total_cmp(&other.nanos));
            turns[TURNS / 2]
        })
    };
    thread::scope(|scope| scope.spawn(pinned).join().unwrap())
}

fn turn(server: &Server, load: &Load, flags: &str) -> Cost {
    let journal_len = || if load.has_journal { server.figure("aof_current_size") } else { 0.0 };
    let (len_before, time_before) = (journal_len(), server.cpu_time());
    let requests = bench(server, &format!("{flags} --seconds 0.3"));
    Cost {
        nanos: (server.cpu_time() - time_before).as_nanos() as f64 / requests,
        journal_bytes: (journal_len() - len_before) / requests,
    }
}

/// Gives how many requests were answered.
fn bench(server: &Server, flags: &str) -> f64 {
    let line = format!("bench --port {} --keys {KEYS} --value-size 32 {flags}", server.port);
    let (mut command, report) = (slotwise(), server.dir.path().join("report"));
    assert!(command.args(line.split(' ')).arg("--report").arg(&report).status().unwrap().success());
    let summary: Value =
        serde_json::from_slice(&fs::read(report.join("summary.json")).unwrap()).unwrap();
    assert_eq!([&summary["errors"], &summary["misses"], &summary["unanswered"]], [0, 0, 0]);
    summary["requests"].as_f64().unwrap()
}
