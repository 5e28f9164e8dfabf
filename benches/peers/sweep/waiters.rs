//! What it costs to block and be woken, on many keys or among many waiters.

use super::script::Connection;
use super::{Costs, Start, cpu_micros, least_of_turns};
use crate::Server;

const GROUPS: &str = "100x XGROUP CREATE s@ g 0 MKSTREAM; XGROUP CREATE s0 g 0 MKSTREAM";
const STREAMS: &str = "EVAL for·n=0,8999·do·redis.call('XADD','s'..n%100,'0-*','f','v')·end 0";

/// The waiters, the rounds, what fills the server, what each waiter sends, and what wakes them all.
#[rustfmt::skip]
const ROWS: &[(usize, usize, &str, &str, &str)] = &[
    (1, 300, "", "BLPOP [100 l#] 0", "RPUSH l50 job"),
    (1, 300, "", "BLMPOP 0 100 [100 l#] LEFT", "RPUSH l50 job"),
    (1, 300, "", "BZPOPMIN [100 z#] 0", "ZADD z50 1 job"),
    (1, 300, STREAMS, "XREAD BLOCK 0 STREAMS [100 s#] [100 $]", "XADD s50 * f v"),
    (1, 300, STREAMS, "XREAD BLOCK 0 STREAMS [100 s#] [100 @-0]", "XADD s50 @-1 f v"),
    (1, 300, GROUPS, "XREADGROUP GROUP g c BLOCK 0 STREAMS [100 s#] [100 >]", "XADD s50 * f v"),
    (100, 10, "", "BLPOP [100 l#] 0", "RPUSH l50 [100 job]"),
    (100, 10, STREAMS, "XREAD BLOCK 0 STREAMS [100 s#] [100 $]", "XADD s50 * f v"),
    (1000, 3, "", "BLPOP l 0", "1000x RPUSH l job"),
    (1000, 3, "", "BLMOVE l done LEFT RIGHT 0", "1000x RPUSH l job"),
    (1000, 3, "", "BZPOPMIN z 0", "1000x ZADD z 1 job"),
    (1000, 3, "", "XREAD BLOCK 0 STREAMS s $", "XADD s * f v"),
    (1000, 1, GROUPS, "XREADGROUP GROUP g c BLOCK 0 STREAMS s1 >", "1000x XADD s1 * f v"),
];

/// A call is one waiter's wait. A second shard, on the same CPU, makes the keys span shards.
pub fn measure(filter: &str, start: Start) -> Vec<(String, Costs)> {
    let mut rows = Vec::new();
    for shards in ["1", "2"] {
        let servers = start([&["--shards", shards], &[]]);
        for row @ (waiters, _, _, wait, _) in ROWS {
            let name = format!("Waiters, {waiters} on {shards} shards: `{wait}`");
            if name.contains(filter) {
                rows.push((name, least_of_turns(|at| cost(&servers[at], row))));
            }
        }
    }
    rows
}

fn cost(
    server: &Server,
    &(count, rounds, fill, wait, wake): &(usize, usize, &str, &str, &str),
) -> Result<f64, String> {
    let mut waker = Connection::to(server.port);
    waker.run(&format!("FLUSHALL SYNC; {fill}"))?;
    let mut waiters = Vec::from_iter((0..count).map(|_| Connection::to(server.port)));
    let all_blocked = format!("blocked_clients:{count}\r");
    let micros = cpu_micros(std::slice::from_ref(server), || {
        (1..=rounds).try_for_each(|round| {
            let request = waker.encode(wait, round);
            waiters.iter_mut().for_each(|waiter| waiter.send(&request));
            while !waker.run("INFO clients")?.concat().contains(&all_blocked) {}
            waker.send(&waker.encode(wake, round));
            waker.receive(|_| {})?;
            waiters.iter_mut().try_for_each(|waiter| waiter.receive(|_| {}))
        })
    })?;
    Ok(micros / (count * rounds) as f64)
}
