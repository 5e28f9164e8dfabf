//! Scripts that run past `busy-reply-threshold`.

use crate::support::{Client, Pattern, Server, Setup, Transcript, Value, poll};

const IMPATIENT: &[&str] = &["--busy-reply-threshold", "10"];
/// A script is busy before this search, in which it cannot notice that it has been killed.
const BUSY_THEN_DEAF: &str = "local began = os.clock() while os.clock() - began < 0.02 do end \
    string.find(string.rep('a', 200), 'a-a-a-b')";

/// Starts a script, and gives its connection once the server has noticed.
fn start(server: &Server, command: &[&str]) -> Client {
    let warnings = || server.log().matches("Slow script detected").count();
    let (before, mut runner) = (warnings(), server.connect());
    runner.send(command);
    poll(|| (warnings() > before).then_some(())).expect("the script is reported as slow");
    runner
}

fn is_killed(reply: &Value) -> bool {
    Pattern::parse("-ERR Script killed by user ...").matches(reply)
}

#[track_caller]
fn assert_killed(runner: &mut Client) {
    let reply = runner.read();
    assert!(is_killed(&reply), "{reply:?}");
}

#[test]
fn every_kind_of_loop_can_be_killed() {
    let loops = [
        "while true do end",
        "while true do redis.call('GET', 'b') end",
        "while true do pcall(function() while true do end end) end",
        "while true do xpcall(function() while true do end end, function() while true do end end) end",
        "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
        "local function f(n) if n > 0 then for i = 1, 9 do coroutine.wrap(f)(n - 1) end end end f(50)",
        "table.sort({1, 2}, function() while true do end end)",
        "load(function() while true do end end)",
    ];
    let kill = Transcript::new(
        r#"
        GET a           => -BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.
        FUNCTION KILL   => -BUSY ...
        SCRIPT KILL     => OK
        "#,
    );
    for setup in Setup::slotwise() {
        let server = Server::start(setup, IMPATIENT);
        for script in loops {
            let mut runner = start(&server, &["EVAL", script, "1", "a"]);
            kill.run_on(&server);
            assert_killed(&mut runner);
            let next = ["EVAL", "return redis.call('MSET', 'a', 1, 'b', 1)", "0"];
            assert_eq!(runner.call(&next), Value::ok(), "after {script} on {setup}");
        }
    }
}

#[test]
fn a_script_that_is_killed_from_another_core_neither_returns_nor_begins_again() {
    for end in ["redis.call('SET', ARGV[1], 1)", "redis.pcall('SET', KEYS[1], 1) return 1"] {
        let server = Server::start(Setup::shards(4), &["--busy-reply-threshold", "1"]);
        let mut killer = server.connect();
        let mut runner =
            start(&server, &["EVAL", &format!("{BUSY_THEN_DEAF} {end}"), "1", "a", "b"]);
        std::thread::sleep(std::time::Duration::from_millis(40));
        let is_in_time = killer.run("SCRIPT KILL") == Value::ok();
        assert_eq!(is_killed(&runner.read()), is_in_time, "{end}");
        assert_eq!(killer.run("DBSIZE"), Value::Integer((!is_in_time).into()), "{end}");
        if end.contains("ARGV") {
            assert!(!killer.run("INFO commandstats").text().contains("rejected_calls=1"));
        }
    }
}

#[test]
fn a_busy_trial_does_not_begin_again_for_its_number_of_calls() {
    let server = Server::start(Setup::shards(4), &["--busy-reply-threshold", "1"]);
    let script = "for i = 1, 250000 do redis.call('GET', KEYS[1] .. '') end return 1";
    let mut runner = server.connect();
    assert_eq!(runner.call(&["EVAL", script, "1", "a"]), Value::Integer(1));
    assert_eq!(server.log().matches("Slow script detected").count(), 1);
    Transcript::new(r#"INFO commandstats => ~"*cmdstat_get:calls=250000,*""#).run_on(&server);
}

const MAY_SPIN: &str = "while ARGV[1] == 'spin' do end";

/// Sends an endless script and `other` so that one turn has both, in either order. The script has
/// been run with the `earlier` arguments, and was killed if it did not end.
fn is_answered_beside_script(script: &str, other: &[&str], earlier: &[&str]) {
    let run = |argument| ["EVAL", script, "1", "a", argument];
    for is_script_first in [true, false] {
        let server = Server::start(Setup::shards(1), IMPATIENT);
        let [mut runner, mut checker] = [(); 2].map(|()| server.connect());
        for argument in earlier {
            runner.send(&run(argument));
            if *argument == "spin" {
                poll(|| (checker.run("SCRIPT KILL") == Value::ok()).then_some(())).unwrap();
            }
            runner.read();
        }
        // The end of a pause makes both ready at once.
        checker.run("CLIENT PAUSE 200");
        let mut requests = [(&mut runner, &run("spin")[..]), (&mut checker, other)];
        requests.rotate_left(usize::from(!is_script_first));
        requests.into_iter().for_each(|(client, request)| client.send(request));
        checker.read();
        poll(|| (checker.run("SCRIPT KILL") == Value::ok()).then_some(())).unwrap();
        assert_killed(&mut runner);
    }
}

#[test]
fn a_health_check_that_arrives_with_any_script_is_answered() {
    is_answered_beside_script(MAY_SPIN, &["PING"], &["end"]);
}

#[test]
fn a_read_that_arrives_with_a_new_script_or_a_killed_one_is_answered() {
    is_answered_beside_script(MAY_SPIN, &["GET", "a"], &[]);
    is_answered_beside_script(MAY_SPIN, &["GET", "a"], &["end", "spin"]);
    is_answered_beside_script("loadstring('whi' .. 'le 1 do end')()", &["GET", "a"], &[]);
}

#[test]
fn a_read_that_arrives_with_a_new_script_in_a_transaction_is_answered() {
    let server = Server::start(Setup::shards(1), IMPATIENT);
    let [mut runner, mut reader] = [(); 2].map(|()| server.connect());
    runner.pipeline(&[&["MULTI"][..], &["EVAL", "while true do end", "1", "a"]]);
    reader.run("CLIENT PAUSE 200");
    runner.send(&["EXEC"]);
    let read = reader.run("GET a");
    assert!(read == Value::NullBulk || Pattern::parse("-BUSY ...").matches(&read), "{read:?}");
    poll(|| (reader.run("SCRIPT KILL") == Value::ok()).then_some(())).unwrap();
    assert!(is_killed(&runner.read().items()[0]));
}

#[test]
fn a_kill_stands_although_a_later_script_of_its_transaction_needs_another_shard() {
    let server = Server::start(Setup::shards(4), IMPATIENT);
    let [mut runner, mut killer] = [(); 2].map(|()| server.connect());
    runner.pipeline(&[
        &["MULTI"][..],
        &["EVAL", "while true do end", "1", "a"],
        &["EVAL", "return redis.call('INCR', ARGV[1])", "1", "a", "b"],
    ]);
    runner.send(&["EXEC"]);
    poll(|| (killer.run("SCRIPT KILL") == Value::ok()).then_some(())).unwrap();
    let replies = runner.read();
    assert!(
        is_killed(&replies.items()[0]) && replies.items()[1] == Value::Integer(1),
        "{replies:?}"
    );
    Transcript::new(r#"INFO scripts => ~"*cause=slow-in-transaction*""#).run_on(&server);
}

#[test]
fn a_function_that_is_killed_from_another_core_leaves_its_library_the_same_for_all_keys() {
    let library = format!(
        "#!lua name=lib\nlocal n = 0 \
        redis.register_function('slow', function() {BUSY_THEN_DEAF} n = n + 1 end) \
        redis.register_function('get', function() return n end)"
    );
    for key in ["a", "b"] {
        let server = Server::start(Setup::shards(4), &["--busy-reply-threshold", "1"]);
        let mut killer = server.connect();
        killer.call(&["FUNCTION", "LOAD", &library]);
        let mut runner = start(&server, &["FCALL", "slow", "1", key]);
        std::thread::sleep(std::time::Duration::from_millis(40));
        killer.run("FUNCTION KILL");
        runner.read();
        let before = killer.call(&["FCALL", "get", "1", key]);
        assert_eq!(killer.call(&["FCALL", "get", "1", "c"]), before);
    }
}

#[test]
fn a_busy_function_is_named_and_spoils_transactions() {
    let library = "#!lua name=lib\nredis.register_function('spin', function() while 1 do end end)";
    let kill = Transcript::new(
        r#"
        PING            => -BUSY Redis is busy running a script. You can only call FUNCTION KILL or SHUTDOWN NOSAVE.
        FUNCTION STATS  => ["running_script", ["name", "spin", "command", ["FCALL", "spin", "1", "a"], "duration_ms", *], ...]
        MULTI           => OK
        INCR a          => -BUSY ...
        EXEC            => -EXECABORT ...
        SCRIPT KILL     => -BUSY ...
        FUNCTION KILL   => OK
        "#,
    );
    for setup in Setup::all() {
        let server = Server::start(setup, IMPATIENT);
        server.connect().call(&["FUNCTION", "LOAD", library]);
        let mut runner = start(&server, &["FCALL", "spin", "1", "a"]);
        kill.run_on(&server);
        assert_killed(&mut runner);
        assert_eq!(runner.run("GET a"), Value::NullBulk);
    }
}

#[test]
fn a_script_that_has_written_ends_only_with_the_server() {
    let text = r#"
        SCRIPT KILL     => -UNKILLABLE ...
        SHUTDOWN        => -BUSY ...
        SHUTDOWN NOSAVE => closed
    "#;
    for setup in Setup::all() {
        let mut server = Server::start(setup, IMPATIENT);
        let script = "redis.call('SET', KEYS[1], 1) while true do end";
        let _runner = start(&server, &["EVAL", script, "1", "a"]);
        Transcript::new(text).run_on(&server);
        assert!(server.wait_for_exit().success(), "{setup}");
    }
}
