//! What all blocking commands share: turns, timeouts, hang-ups and `CLIENT UNBLOCK`.

use crate::support::{Server, Setup, Value, poll, transcript};

#[test]
fn waiters_are_served_in_the_order_they_came_whatever_shards_they_span() {
    transcript(
        r#"
        one: BLPOP a b c 0
        INFO clients           ~> ~"*blocked_clients:1\r\n*"
        two: BLPOP c 0
        INFO clients           ~> ~"*blocked_clients:2\r\n*"
        three: BLMOVE c d LEFT LEFT 0
        INFO clients           ~> ~"*blocked_clients:3\r\n*total_blocking_keys:3\r\n*"
        four: BLPOP e d 0
        INFO clients           ~> ~"*blocked_clients:4\r\n*"
        CLIENT LIST            => ~"*flags=b *cmd=blmove *"
        RPUSH c 1 2 3 4        => 4
        one:                   => ["c", "1"]
        two:                   => ["c", "2"]
        three:                 => "3"
        four:                  => ["d", "3"]
        LRANGE c 0 -1          => ["4"]
        INFO clients           => ~"*blocked_clients:0\r\n*total_blocking_keys:0\r\n*"
        "#,
    );
}

#[test]
fn commands_behind_a_blocked_one_wait_for_it() {
    transcript(
        r#"
        one: .raw "PING\r\nBLPOP a b 0\r\nSET k v\r\nBLPOP a b 0.01\r\nPING\r\n" => PONG
        INFO clients           ~> ~"*blocked_clients:1\r\n*"
        EXISTS k               => 0
        RPUSH b x              => 1
        one:                   => ["b", "x"]
        one:                   => OK
        one:                   => nil-array
        one:                   => PONG
        "#,
    );
}

#[test]
fn nothing_goes_to_a_client_that_has_left() {
    transcript(
        r#"
        one: BLPOP a b 0
        two: BLPOP a 0
        INFO clients             ~> ~"*blocked_clients:2\r\n*"
        one: .close
        INFO clients             ~> ~"*blocked_clients:1\r\n*"
        CLIENT KILL TYPE normal  ~> 1..=2
        RPUSH a x                => 1
        LLEN a                   => 1
        "#,
    );
}

#[test]
fn a_key_that_arrives_by_any_way_serves_its_waiter() {
    transcript(
        r#"
        one: BLPOP a 0
        INFO clients   ~> ~"*blocked_clients:1\r\n*"
        SET a text     => OK
        RPUSH b x      => 1
        RENAME b a     => OK
        one:           => ["a", "x"]
        one: BLPOP a b 0
        INFO clients   ~> ~"*blocked_clients:1\r\n*"
        SELECT 1       => OK
        RPUSH b y      => 1
        SWAPDB 0 1     => OK
        one:           => ["b", "y"]
        "#,
    );
}

#[test]
fn client_unblock_ends_a_wait() {
    for setup in Setup::all() {
        let server = Server::start(setup, &[]);
        let (mut blocked, mut other) = (server.connect(), server.connect());
        let id = blocked.run("CLIENT ID").integer();
        let error = "-UNBLOCKED client unblocked via CLIENT UNBLOCK\r\n";
        for (reason, reply) in [("TIMEOUT", "*-1\r\n"), ("ERROR", error)] {
            blocked.send(&["BLPOP", "a", "b", "0"]);
            let unblock = format!("CLIENT UNBLOCK {id} {reason}");
            poll(|| (other.run(&unblock).integer() == 1).then_some(())).unwrap();
            assert_eq!(blocked.read_raw(reply.len()), reply.as_bytes());
            assert_eq!(other.run(&unblock).integer(), 0);
        }
        assert_eq!(blocked.run("SET k v"), Value::ok());
    }
}

#[test]
fn a_waiter_is_served_ahead_of_a_pause_that_follows_the_push() {
    transcript(
        r#"
        DEBUG SET-ACTIVE-EXPIRE 0           => OK
        RPUSH b old                         => 1
        PEXPIRE b 1                         => 1
        w: BLMOVE a b LEFT LEFT 0
        INFO clients                        ~> ~"*blocked_clients:1\r\n*"
        .sleep 5
        .raw "RPUSH a new\r\nCLIENT PAUSE 100000 WRITE\r\nLRANGE b 0 -1\r\nDBSIZE\r\n" => 1
        => OK
        => ["new"]
        => 1
        w: => "new"
        "#,
    );
}

#[test]
fn a_waiter_that_is_woken_fails_at_an_earlier_key_of_another_type() {
    transcript(
        r#"
        waiter: BLPOP first second third 0
        INFO clients        ~> ~"*blocked_clients:1*"
        SET second text     => OK
        RPUSH third x       => 1
        waiter:             => -WRONGTYPE ...
        LLEN third          => 1
        "#,
    );
}

#[test]
fn a_waiter_that_spans_shards_is_served_within_the_push() {
    transcript(
        r#"
        worker: BRPOP a b c d 0
        INFO clients ~> ~"*blocked_clients:1\r\n*"
        .raw "LPUSH c job\r\nRPOP c\r\n" => 1
        => nil
        worker: => ["c", "job"]
        first: BLMOVE a b LEFT LEFT 0
        INFO clients ~> ~"*blocked_clients:1\r\n*"
        second: BLMOVE b c LEFT LEFT 0
        INFO clients ~> ~"*blocked_clients:2\r\n*"
        worker: BLPOP c d 0
        INFO clients ~> ~"*blocked_clients:3\r\n*"
        .raw "RPUSH a job\r\nEXISTS a b c\r\n" => 1
        => 0
        first: => "job"
        second: => "job"
        worker: => ["c", "job"]
        "#,
    );
}

#[test]
fn a_worker_may_repeat_its_request_change_it_and_name_a_key_twice() {
    let round = |request: &str, key: &str| {
        format!(
            r#"
            worker: {request}
            INFO clients ~> ~"*blocked_clients:1\r\n*"
            .raw "LPUSH {key} job\r\nRPOP {key}\r\n" => 1
            => nil
            worker: => ["{key}", "job"]
            INFO clients => ~"*total_blocking_keys:0\r\n*"
            "#
        )
    };
    let (usual, long) = ("BRPOP a b a c 0", format!("BRPOP {} a d 0", "k".repeat(300)));
    let requests = [(usual, "a"), (usual, "c"), ("BRPOP d e 0", "e"), (usual, "b"), (&long, "d")];
    let rounds =
        requests.into_iter().chain([(usual, "c")]).map(|(request, key)| round(request, key));
    let queued =
        "worker: MULTI => OK\nworker: BRPOP a b a c 0 => QUEUED\nworker: EXEC => [nil-array]";
    transcript(&(rounds.collect::<String>() + queued));
}

#[test]
fn an_element_goes_round_every_waiter_that_moves_it_back() {
    transcript(
        r#"
        one: BLMOVE a a LEFT RIGHT 0
        INFO clients ~> ~"*blocked_clients:1\r\n*"
        two: BLMOVE a b LEFT RIGHT 0
        INFO clients ~> ~"*blocked_clients:2\r\n*"
        three: BLMOVE b a LEFT RIGHT 0
        INFO clients ~> ~"*blocked_clients:3\r\n*"
        four: BLPOP c a 0
        INFO clients ~> ~"*blocked_clients:4\r\n*"
        RPUSH a job => 1
        one: => "job"
        two: => "job"
        three: => "job"
        four: => ["a", "job"]
        EXISTS a b => 0
        "#,
    );
}

#[test]
fn serving_a_waiter_can_reach_the_slow_log() {
    transcript(
        r#"
        CONFIG SET slowlog-log-slower-than 1000 => OK
        one: BLMOVE a b LEFT LEFT 0
        INFO clients ~> ~"*blocked_clients:1\r\n*"
        SLOWLOG RESET => OK
        RPUSH a "x"*32000000 => 1
        one: => *
        SLOWLOG GET 1 => [[*, *, *, ["BLMOVE", ...], ...]]
        "#,
    );
}
