//! Freeing, compaction, huge pages, and the figures that report on them.

use std::fs;

use crate::support::{Client, Server, Setup, Transcript, Value, poll};

const MB: usize = 1 << 20;

/// Waits until the server has no more resident than `most` says, given what it has in use.
#[track_caller]
fn wait_for_resident(client: &mut Client, most: impl Fn(usize) -> usize) {
    let fits =
        || (client.figure("used_memory_rss") <= most(client.figure("used_memory"))).then_some(());
    if poll(fits).is_none() {
        panic!("{}{}", client.run("INFO memory").text(), client.run("MEMORY MALLOC-STATS").text());
    }
}

/// Runs `command` for each number, which stands for `#` in it. `$` is a value of `len` bytes.
fn repeat(client: &mut Client, command: &str, len: usize, numbers: impl Iterator<Item = usize>) {
    let command = command.replace('$', &"v".repeat(len));
    let words = |number: usize| {
        command.replace('#', &number.to_string()).split(' ').map(String::from).collect::<Vec<_>>()
    };
    for batch in numbers.map(words).collect::<Vec<_>>().chunks(50) {
        let replies = client.pipeline(batch);
        assert!(!replies.iter().any(|reply| matches!(reply, Value::Error(_))), "{replies:?}");
    }
}

#[test]
fn a_synchronous_flush_replies_once_its_keys_are_freed() {
    for shards in [1, 7] {
        let server = Server::start(Setup::shards(shards), &[]);
        let mut client = server.connect();
        let idle = client.figure("used_memory_rss");
        client.run("DEBUG POPULATE 100000 key 500");
        assert!(client.figure("used_memory_rss") > idle + 45 * MB);
        let replies = client.pipeline(&[["FLUSHALL", "SYNC"], ["EXISTS", "key:1"]]);
        assert_eq!(replies, [Value::ok(), Value::Integer(0)]);
        assert_eq!(client.figure("lazyfree_pending_objects"), 0);
        assert_eq!(client.figure("lazyfreed_objects"), 100_000);
        wait_for_resident(&mut client, |_| idle + 8 * MB + shards * 2 * MB);
    }
}

#[test]
fn a_huge_string_is_freed_in_slices_while_its_copy_stays_whole() {
    let server = Server::start(Setup::shards(2), &[]);
    let mut client = server.connect();
    let idle = client.figure("used_memory_rss");
    client.call(&["SET", "huge", &"v".repeat(40 * MB)]);
    client.run("COPY huge copy");
    client.run("DEL huge");
    poll(|| (client.figure("lazyfreed_objects") == 1).then_some(())).unwrap();
    assert_eq!(client.run("BITCOUNT copy").integer() as usize, 5 * 40 * MB);
    client.run("DEL copy");
    wait_for_resident(&mut client, |_| idle + 20 * MB);
}

#[test]
fn a_spike_between_two_ticks_is_the_peak_and_its_pages_go_back() {
    let server = Server::start(Setup::shards(1), &["--hz", "1"]);
    let mut client = server.connect();
    let idle = client.figure("used_memory_rss");
    client.call(&["ECHO", &"v".repeat(40 * MB)]);
    assert!(client.figure("used_memory_peak") > 40 * MB);
    wait_for_resident(&mut client, |_| idle + 20 * MB);
}

#[test]
fn resident_memory_follows_the_live_data_of_every_type() {
    const COUNT: usize = 16_000;
    let shapes = [
        ("SET key:# $", "DEL key:#"),
        ("HSET hash field:# $", "HDEL hash field:#"),
        ("ZADD ranks # #:$", "ZREM ranks #:$"),
        ("RPUSH list:# $ $ $ $ $", "DEL list:#"),
        ("XADD stream:# * field $", "DEL stream:#"),
    ];
    let server = Server::start(Setup::shards(1), &[]);
    let mut client = server.connect();
    let idle = client.figure("used_memory_rss");
    for ((add, _), len) in shapes.into_iter().zip([2500, 1200, 1500, 1700, 900]) {
        let count = if add.starts_with("RPUSH") { COUNT / 4 } else { COUNT };
        repeat(&mut client, add, len, 0..count);
    }
    let digest = |client: &mut Client| client.run("DEBUG DIGEST");
    for ((_, remove), len) in shapes.into_iter().zip([0, 0, 1500, 0, 0]) {
        repeat(&mut client, remove, len, (0..COUNT).filter(|number| number % 5 > 0));
    }
    let before = digest(&mut client);
    wait_for_resident(&mut client, |used| idle + used / 4 * 5 + 8 * MB);
    assert!(client.figure("slotwise_compactions") > 0);
    assert_eq!(digest(&mut client), before);
}

#[test]
fn a_cache_of_mixed_sizes_is_resident_at_little_over_its_limit() {
    for shards in [1, 4, 16] {
        let flags = ["--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru"];
        let server = Server::start(Setup::shards(shards), &flags);
        let (mut client, mut rng) = (server.connect(), fastrand::Rng::with_seed(1));
        let idle = client.figure("used_memory_rss");
        for key in 0..5000 {
            let len = 2f64.powf(6.0 + 12.0 * rng.f64()) as usize;
            assert_eq!(client.call(&["SET", &key.to_string(), &"v".repeat(len)]), Value::ok());
        }
        assert!(client.figure("evicted_keys") > 0);
        wait_for_resident(&mut client, |_| idle + 64 * MB / 5 * 6);
    }
}

#[test]
fn info_shows_the_huge_pages_that_the_kernel_gave() {
    for mode in ["off", "transparent", "reserved"] {
        let server = Server::start(Setup::shards(1), &["--huge-pages", mode]);
        let mut client = server.connect();
        client.run("DEBUG POPULATE 20000 key 1000");
        let given = || {
            let report =
                fs::read_to_string(format!("/proc/{}/smaps_rollup", server.pid())).unwrap();
            let is_huge = |line: &&str| line.starts_with("AnonHuge") || line.contains("Hugetlb");
            let kilobytes = |line: &str| line.split_whitespace().nth(1)?.parse::<usize>().ok();
            1024 * report.lines().filter(is_huge).filter_map(kilobytes).sum::<usize>()
        };
        poll(|| (client.figure("slotwise_huge_pages_bytes") == given()).then_some(())).unwrap();
        assert!(mode != "off" || given() == 0);
        let is_granted = client.run("INFO").text().contains(&format!("huge_pages:{mode}\r"));
        let log = server.log();
        assert_eq!(log.contains("No huge pages") || log.contains("small pages"), !is_granted);
    }
}

#[test]
fn the_figures_add_up() {
    let server = Server::start(Setup::shards(2), &[]);
    let mut client = server.connect();
    let empty = client.figure("used_memory_dataset");
    client.run("DEBUG POPULATE 10000 key 1000");
    let each = client.run("MEMORY USAGE key:9999").integer() as usize;
    assert!((client.figure("used_memory_dataset") - empty).abs_diff(10_000 * each) < MB / 2);

    let stats = client.run("MEMORY STATS");
    let figure = |name: &str| {
        let pair = stats.items().chunks(2).find(|pair| pair[0].text() == name);
        pair.expect(name)[1].integer() as usize
    };
    assert_eq!(figure("keys.count"), 10_000);
    assert_eq!(figure("dataset.bytes") + figure("overhead.total"), figure("total.allocated"));
    assert!(figure("allocator.active") <= figure("allocator.resident"));

    let report = client.run("MEMORY MALLOC-STATS");
    for line in report.text().lines().take(2) {
        let allocated: usize = line.split([' ', '=']).nth(2).unwrap().parse().unwrap();
        assert!(allocated.abs_diff(5000 * each) < MB / 2, "{line}");
    }
    let text = r#"
        MEMORY DOCTOR              => "No memory problems were found.\n"
        MEMORY PURGE               => OK
        CONFIG SET maxmemory 10mb  => OK
        "#;
    Transcript::new(text).run_on(&server);
    assert!(client.run("MEMORY DOCTOR").text().contains("writes are refused"));
}
