//! `HOTKEYS`.

use crate::support::{Server, Setup, Value, transcript};

#[test]
fn keys_share_the_bytes_of_their_commands() {
    transcript(
        r#"
        HOTKEYS GET                        => nil
        HOTKEYS STOP                       => nil
        HOTKEYS START METRICS 1 NET COUNT 3 => OK
        HOTKEYS START METRICS 1 NET        => -ERR hotkey tracking session already in progress
        HOTKEYS RESET                      => -ERR hotkey tracking session in progress, stop tracking first
        INFO hotkeys                       => ~"*hotkeys-tracking-active:1*"
        SET a 1                            => OK
        GET a                              => "1"
        MSET b 1 c 2                       => OK
        PING                               => PONG
        # Redis counts the bytes of EXEC in place of those of a queued command.
        MULTI                              => OK
        GET b                              => QUEUED
        EXEC                               => ["1"]
        GET missing                        => nil
        HOTKEYS STOP                       => OK
        GET a                              => "1"
        HOTKEYS GET => [["tracking-active", 0, "sample-ratio", 1, "selected-slots", [[0, 16383]], "all-commands-all-slots-us", *, "net-bytes-all-commands-all-slots", 162..=164, "collection-start-time-unix-ms", *, "collection-duration-ms", *, "total-net-bytes", 161..=163, "by-net-bytes", ["a", 59, "b", 48..=50, "missing", 31]]]
        HOTKEYS RESET                      => OK
        HOTKEYS GET                        => nil
        INFO hotkeys                       => ~"*Hotkeys\r\n"
        "#,
    );
}

#[test]
fn a_script_weighs_on_the_keys_that_it_declares_until_time_is_up() {
    transcript(
        r#"
        HELLO 3                            => *
        HOTKEYS START METRICS 1 CPU        => OK
        EVAL "redis.call('GET', 'inner') for i = 1, 1e5 do end" 1 outer => null
        HOTKEYS GET => [{"tracking-active": 1, "total-cpu-time-user-ms": *, "by-cpu-time-us": ["outer", 10..=30000000], ...}]
        HOTKEYS STOP                       => OK
        HOTKEYS START METRICS 2 NET CPU DURATION 1 SAMPLE 7 => OK
        HOTKEYS GET ~> [{"tracking-active": 0, "sample-ratio": 7, "by-cpu-time-us": [], "by-net-bytes": [], ...}]
        HOTKEYS STOP                       => null
        "#,
    );
}

#[test]
fn bad_options_are_refused() {
    transcript(
        r#"
        HOTKEYS START METRICS                     => -ERR METRICS parameter is required
        HOTKEYS START METRICS 3 CPU NET CPU       => -ERR METRICS count must be > 0 and <= 2
        HOTKEYS START METRICS 2 CPU               => -ERR METRICS count does not match number of metric types provided
        HOTKEYS START METRICS 1 DISK              => -ERR METRICS no valid metrics passed. Supported: CPU|NET
        HOTKEYS START METRICS 2 NET net           => -ERR METRICS NET defined more than once!
        HOTKEYS START METRICS 1 CPU NET           => -ERR syntax error
        HOTKEYS START METRICS 1 CPU COUNT 65      => -ERR COUNT must be between 1 and 64
        HOTKEYS START METRICS 1 CPU DURATION 0    => -ERR DURATION must be between 1 and 1000000
        HOTKEYS START METRICS 1 CPU SAMPLE 0      => -ERR SAMPLE ratio must be positive
        HOTKEYS START METRICS 1 CPU SLOTS 1 5     => -ERR SLOTS parameter cannot be used in non-cluster mode
        HOTKEYS GET                               => nil
        "#,
    );
}

#[test]
fn a_hot_key_stands_out_from_many_cold_ones_in_a_sample() {
    let server = Server::start(Setup::shards(7), &[]);
    let mut client = server.connect();
    client.run("HOTKEYS START METRICS 1 NET COUNT 1 SAMPLE 2");
    let key = |at: u32| if at.is_multiple_of(20) { "hot".into() } else { at.to_string() };
    client.pipeline(&Vec::from_iter((0..20_000).map(|at| ["GET".into(), key(at)])));
    let reply = client.run("HOTKEYS GET");
    let [name, bytes] = reply.items()[0].items().last().unwrap().items() else { panic!() };
    // Half of a thousand calls, of 27 bytes each.
    assert!(
        *name == Value::bulk("hot") && (10_000..17_000).contains(&bytes.integer()),
        "{reply:?}"
    );
}
