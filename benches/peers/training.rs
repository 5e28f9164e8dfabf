//! The load that the compiler's profile is recorded under. `tuning/record-profile` runs it.
//!
//! Code that it never reaches is compiled as if it were rare, so it has some of everything.

use super::durability::ask;
use super::mixes::{self, MIXES};
use super::{DIALOGUES, ROWS, Server, benchmark, extremes, stalls, sweep};

/// Turns of each mix.
const TURNS: usize = 4;

pub fn run() {
    for shards in ["1", mixes::SHARDS] {
        let with_server = |flags: &[&str], load: &dyn Fn(&Server)| {
            let flags = [&["--shards", shards, "--enable-debug-command", "local"], flags].concat();
            let server = Server::start(crate::own_program(), &flags);
            load(&server);
            // It writes its counts as it ends.
            server.shut_down();
        };
        with_server(&[], &|server| {
            for &(command, depth, requests) in ROWS {
                benchmark(server.port, command, depth, 3 * requests);
            }
            DIALOGUES.iter().for_each(|(_, _, dialogue)| _ = dialogue(server.port));
            assert_eq!(ask(server, "DEBUG RELOAD"), "+OK");
        });
        for mix in MIXES {
            with_server(mix.flags, &|server| {
                let mut turn = mix.prepare(server.port);
                (0..TURNS).for_each(|_| _ = turn());
            });
        }
        for (_, flags, depth, load) in
            extremes::ROWS.iter().filter(|row| !row.0.contains("million"))
        {
            let load = format!("{load} --pipeline {depth} --read-ratio 0.5 --seconds 0.5");
            with_server(flags, &|server| _ = extremes::bench(server.port, &load));
        }
        with_server(&[], &sweep::rehearse);
        with_server(&[], &|server| stalls::OPERATIONS.iter().for_each(|(_, run)| run(server)));
        with_server(&["--appendonly", "yes", "--repl-diskless-sync-delay", "0"], &|primary| {
            with_server(&["--replicaof", "127.0.0.1", &primary.port.to_string()], &|_| {
                for &(command, depth, requests) in ROWS {
                    benchmark(primary.port, command, depth, requests / 2);
                }
            });
            assert_eq!(ask(primary, "DEBUG LOADAOF"), "+OK");
        });
    }
}
