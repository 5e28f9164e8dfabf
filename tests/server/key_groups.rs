//! `keep-together`: where keys are placed, and that nothing else depends on it.

use std::fs;

use crate::support::{Client, Server, Setup, Transcript, Value};

const GROUPED: [&str; 2] = ["--keep-together", "bull:*:"];

fn fill(client: &mut Client, queue: &str) {
    let sets = (0..100).map(|job| ["SET".into(), format!("bull:{queue}:{job}"), job.to_string()]);
    client.pipeline::<String>(&Vec::from_iter(sets));
}

fn shards_with_keys(client: &mut Client) -> usize {
    let info = client.run("INFO shards");
    info.text().lines().filter(|line| line.contains("keys=") && !line.contains("keys=0,")).count()
}

#[test]
fn a_group_has_one_shard_and_groups_have_them_all() {
    let server = Server::start(Setup::shards(7), &GROUPED);
    let mut client = server.connect();
    fill(&mut client, "mail");
    client.run("SET {bull:mail:}report 1");
    assert_eq!(shards_with_keys(&mut client), 1);
    (0..40).for_each(|queue| fill(&mut client, &queue.to_string()));
    assert_eq!(shards_with_keys(&mut client), 7);
}

#[test]
fn every_kind_of_command_finds_grouped_keys() {
    Transcript::new(
        r#"
        MSET bull:a:1 30 bull:a:2 20 bull:b:1 x bull:b:2 y bull:a:{t} z => OK
        MGET bull:a:1 bull:b:2 bull:a:{t}                       => ["30", "y", "z"]
        RPUSH bull:c:ids 1 2                                    => 2
        SORT bull:c:ids BY bull:a:* GET bull:b:* STORE bull:d:s => 2
        LRANGE bull:d:s 0 -1                                    => ["y", "x"]
        KEYS bull:d:*                                           => ["bull:d:s"]
        SCAN 0 MATCH bull:c:* COUNT 100                         => ["0", ["bull:c:ids"]]
        RENAME bull:a:1 plain                                   => OK
        EVAL "return redis.call('GET', ARGV[1] .. 2)" 0 bull:a: => "20"
        worker: BLMOVE bull:e:wait bull:f:active LEFT RIGHT 0
        LPUSH bull:e:wait job                                   => 1
        worker:                                                 => "job"
        WATCH bull:a:2                                          => OK
        worker: PEXPIRE bull:a:2 1                              => 1
        MULTI                                                   => OK
        EXEC                                                    => nil-array
        DBSIZE                                                  ~> 7
        "#,
    )
    .flags(&GROUPED)
    .slotwise_only()
    .run();
}

#[test]
fn files_load_with_or_without_the_patterns_that_they_were_saved_under() {
    for (keeps_log, patterns) in ["no", "yes"].map(|it| (it, ["", "bull:*:", "", "bull:*:"])) {
        let flags = |patterns| ["--appendonly", keeps_log, "--keep-together", patterns];
        let mut server = Server::start(Setup::shards(7), &flags(patterns[0]));
        fill(&mut server.connect(), "mail");
        let digest = server.connect().run("DEBUG DIGEST");
        for patterns in &patterns[1..] {
            assert_eq!(server.connect().run("SAVE"), Value::ok());
            server.restart(Setup::shards(7), &flags(patterns));
            let mut client = server.connect();
            assert_eq!(client.run("DEBUG DIGEST"), digest);
            assert_eq!(shards_with_keys(&mut client), if patterns.is_empty() { 7 } else { 1 });
            for job in 0..100 {
                assert_eq!(client.run(&format!("GET bull:mail:{job}")).text(), job.to_string());
            }
        }
    }
}

#[test]
fn the_patterns_are_shown_and_rewritten_but_not_changed() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("a.conf");
    fs::write(&file, "keep-together rq:\n").unwrap();
    let flags = [file.to_str().unwrap(), GROUPED[0], GROUPED[1]];
    Transcript::new(
        r#"
        CONFIG GET keep-together    => ["keep-together", "rq: bull:*:"]
        CONFIG SET keep-together a  => -ERR CONFIG SET failed (possibly related to argument 'keep-together') - can't set immutable config
        CONFIG REWRITE              => OK
        "#,
    )
    .run_on(&Server::start(Setup::shards(2), &flags));
    assert!(fs::read_to_string(file).unwrap().starts_with("keep-together rq: bull:*:\n"));
}
