//! Every command at ten times its usual size, beside Redis: `cargo bench --bench peers -- sweep [FILTER]`.
//!
//! It looks for work that Redis does not do, so the rows that are furthest behind come first.

mod resharding;
mod rows;
mod script;
mod waiters;

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use self::rows::{SECTIONS, Section};
use self::script::Connection;
use super::{Server, installed, own_program};

/// Fewer than elsewhere, since there are hundreds of rows and only large gaps matter.
const TURNS: usize = 3;
const PIPELINE: usize = 100;

/// Microseconds for one call in slotwise and in Redis, or the error that it gave.
type Costs = [Result<f64, String>; 2];

/// Starts slotwise and Redis on the servers' CPU, with further flags for each.
type Start<'a> = &'a dyn Fn([&[&str]; 2]) -> [Server; 2];

pub fn run(filter: &str, pin_server: impl Fn(), pin_client: impl Fn()) {
    let start = |[own, redis]: [&[&str]; 2]| {
        pin_server();
        let servers =
            [Server::start(own_program(), own), Server::start(installed("redis", "server"), redis)];
        pin_client();
        servers
    };
    let servers = start([&[], &[]]);
    let missing = commands_without_a_row(&servers[0]);
    assert!(missing.is_empty(), "these commands have no row: {missing:?}");

    let mut rows = Vec::new();
    for section in SECTIONS {
        measure_section(section, filter, &servers, &mut rows);
    }
    drop(servers);
    rows.extend(waiters::measure(filter, &start));
    rows.extend(resharding::measure(filter, &start));
    report(rows);
}

fn commands_without_a_row(server: &Server) -> BTreeSet<String> {
    let lists =
        ["read", "write", "keyspace"].map(|it| format!("COMMAND LIST FILTERBY ACLCAT {it};"));
    let mut names = BTreeSet::from_iter(Connection::to(server.port).run(&lists.concat()).unwrap());
    let rows = SECTIONS.iter().flat_map(|it| it.reads.iter().chain(it.writes)).map(|row| row.1);
    for command in rows.chain([resharding::COMMANDS]).flat_map(script::distinct_commands) {
        let words = Vec::from_iter(command.split(' ').take(2).map(str::to_lowercase));
        names.remove(&words[0]);
        names.remove(&words.join("|"));
    }
    names.retain(|name| !name.ends_with("|help"));
    names
}

fn measure_section(
    section: &Section,
    filter: &str,
    servers: &[Server; 2],
    rows: &mut Vec<(String, Costs)>,
) {
    let reads = section.reads.iter().map(|row| (row, false));
    let all = reads.chain(section.writes.iter().map(|row| (row, true)));
    let mut filled = [None, None];
    for (&(calls, command), writes) in all {
        let name = format!("{}: `{command}`", section.name).replace('\n', " ");
        if !name.contains(filter) {
            continue;
        }
        let costs = least_of_turns(|at| {
            let [client, _] = match &mut filled[at] {
                Some(connections) => connections,
                empty => empty.insert(fill(section, &servers[at])?),
            };
            let requests = Vec::from_iter((1..=calls).map(|call| client.encode(command, call)));
            let micros = cpu_micros(&servers[at..=at], || send_all(client, &requests));
            filled[at].take_if(|_| writes);
            Ok(micros? / calls as f64)
        });
        rows.push((name, costs));
    }
}

/// Runs every row once, and measures nothing.
pub fn rehearse(server: &Server) {
    for section in SECTIONS {
        let batches = std::iter::once(section.reads).chain(section.writes.chunks(1));
        for rows in batches {
            let [mut client, _bystander] = fill(section, server).unwrap();
            for &(calls, command) in rows {
                let requests = Vec::from_iter((1..=calls).map(|call| client.encode(command, call)));
                send_all(&mut client, &requests).unwrap();
            }
        }
    }
}

fn send_all(client: &mut Connection, requests: &[Vec<u8>]) -> Result<(), String> {
    requests.chunks(PIPELINE).try_for_each(|batch| {
        client.send(&batch.concat());
        client.receive(|_| {})
    })
}

/// The connection to measure, and the section's bystander.
fn fill(section: &Section, server: &Server) -> Result<[Connection; 2], String> {
    let [mut client, mut bystander] = [(); 2].map(|()| Connection::to(server.port));
    client.run("FLUSHALL SYNC; SCRIPT FLUSH SYNC; FUNCTION FLUSH SYNC")?;
    client.run(section.fill)?;
    bystander.run(section.bystander)?;
    Ok([client, bystander])
}

/// `cost` is given 0 for slotwise and 1 for Redis. Noise only adds, so the least turn counts.
fn least_of_turns(mut cost: impl FnMut(usize) -> Result<f64, String>) -> Costs {
    let turns: [Costs; TURNS] = std::array::from_fn(|_| [0, 1].map(&mut cost));
    [0, 1].map(|at| turns.iter().try_fold(f64::MAX, |least, it| Ok(least.min(it[at].clone()?))))
}

/// The servers' CPU time for `load`, with what they put off until after their replies.
fn cpu_micros(
    servers: &[Server],
    load: impl FnOnce() -> Result<(), String>,
) -> Result<f64, String> {
    let once_quiet = || loop {
        let used = || servers.iter().map(Server::cpu_time).sum::<Duration>();
        let before = used();
        thread::sleep(Duration::from_millis(10));
        // The clock lacks what a running thread has used since its last tick, so the later reading counts.
        let after = used();
        if after - before < Duration::from_micros(500) {
            return after;
        }
    };
    let before = once_quiet();
    load()?;
    Ok((once_quiet() - before).as_secs_f64() * 1e6)
}

fn report(rows: Vec<(String, Costs)>) {
    let ratio = |[own, redis]: &Costs| Some(redis.as_ref().ok()? / own.as_ref().ok()?);
    let rank = |costs: &Costs| ratio(costs).unwrap_or(f64::MAX);
    let mut sorted = Vec::from_iter(&rows);
    sorted.sort_by(|a, b| rank(&a.1).total_cmp(&rank(&b.1)));
    println!("| Ratio | slotwise, µs | Redis, µs | Call |\n| --- | --- | --- | --- |");
    for (name, costs) in sorted {
        let [own, redis] = costs.clone().map(|it| it.map_or_else(|it| it, |it| format!("{it:.2}")));
        let ratio = ratio(costs).map_or(String::new(), |ratio| format!("{ratio:.2}"));
        println!("| {ratio} | {own} | {redis} | {name} |");
    }
    assert!(rows.iter().all(|(_, [own, _])| own.is_ok()), "slotwise refused some of the calls");
}
