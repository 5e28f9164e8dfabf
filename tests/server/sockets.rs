//! Bytes, sockets and signals: what the runtime must get right on either back end.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use socket2::{Domain, Socket, Type};

use crate::support::{Client, Port, Server, Setup, Value, poll, transcript};

fn each_server(flags: &[&str], test: impl Fn(&mut Server)) {
    Setup::all().into_iter().for_each(|setup| test(&mut Server::start(setup, flags)));
}

fn wait_for_info(server: &Server, line: &str) {
    let mut client = server.connect();
    poll(|| client.run("INFO").text().lines().any(|found| found == line).then_some(()))
        .expect(line);
}

/// Before Linux 6.13, a send that waits can keep other sockets of its ring open.
#[test]
fn a_close_is_seen_while_another_client_does_not_read() {
    each_server(&[], |server| {
        let (mut stuck, mut admin) = (server.connect(), server.connect());
        admin.run("SETRANGE big 30000000 x");
        stuck.send(&["GET", "big"]);
        stuck.socket().peek(&mut [0]).unwrap();
        for _ in 0..10 {
            let (mut leaving, mut killed) = (server.connect(), server.connect());
            assert_eq!(leaving.run("QUIT"), Value::ok());
            admin.run(&format!("CLIENT KILL ID {}", killed.run("CLIENT ID").integer()));
            for client in [leaving, killed] {
                assert_eq!(client.socket().read(&mut [0]).unwrap(), 0);
            }
        }
    });
}

#[test]
fn a_malformed_frame_closes_its_connection_after_the_earlier_replies() {
    transcript(
        r#"
        a: .raw "SET k v\r\n*1\r\n:1\r\nDEL k\r\n"  => OK
        a:                                 => -ERR Protocol error: expected '$', got ':'
        a:                                 => closed
        b: .raw "*2\r\n$3\r\nGET\r\n$-1\r\n" => -ERR Protocol error: invalid bulk length
        b:                                 => closed
        c: .raw "*x\r\n"                   => -ERR Protocol error: invalid multibulk length
        d: .raw "GET \"k\r\n"              => -ERR Protocol error: unbalanced quotes in request
        e: .raw "POST / HTTP/1.1\r\nDEL k\r\n" => closed
        .raw "\r\n*0\r\n*-1\r\n  get  'k'\n" => "v"
        "#,
    );
}

#[test]
fn replies_of_many_short_rounds_leave_once_their_connection_has_to_wait() {
    transcript(
        r#"
        a: .raw "CONFIG SET hz 11\r\nCONFIG SET hz 10\r\nBLPOP l 0\r\n" => OK
        a:                                 => OK
        b: .raw "SUBSCRIBE c\r\nSUBSCRIBE d\r\n*1\r\n" => ["subscribe", "c", 1]
        b:                                 => ["subscribe", "d", 2]
        c: .raw "SUBSCRIBE c\r\nUNSUBSCRIBE\r\nBLPOP l 0\r\n" => ["subscribe", "c", 1]
        c:                                 => ["unsubscribe", "c", 0]
        d: .raw "CLIENT PAUSE 60000 WRITE\r\nSET k v\r\n" => OK
        CLIENT UNPAUSE                     => OK
        d:                                 => OK
        "#,
    );
}

#[test]
fn replies_of_many_short_rounds_are_sent_together() {
    let server = Server::start(Setup::shards(1), &[]);
    let mut client = server.connect();
    let commands = ["SUBSCRIBE c\r\n", "UNSUBSCRIBE\r\n", "ACL SETUSER u\r\n"];
    let before = client.figure("total_writes_processed");
    client.send_raw(commands.concat().repeat(50).as_bytes());
    (0..150).for_each(|_| _ = client.read());
    let writes = client.figure("total_writes_processed") - before;
    assert!(writes < 75, "{writes}");
}

#[test]
fn a_client_may_write_everything_before_it_reads() {
    const COUNT: usize = 60_000;
    // More than a socket holds in either direction, and more than the query buffer limit.
    let value = "v".repeat(200);
    let (request, reply) =
        (Client::frame(&["SET", "k", &value, "GET"]), format!("$200\r\n{value}\r\n"));
    each_server(&["--client-query-buffer-limit", "1mb"], |server| {
        let mut client = server.connect();
        client.call(&["SET", "k", &value]);
        client.send_raw(&request.repeat(COUNT));
        assert!(client.read_raw(reply.len() * COUNT) == reply.repeat(COUNT).as_bytes());
    });
}

#[test]
fn replies_that_trickle_into_a_full_socket_all_arrive() {
    let value = "v".repeat(10_000);
    each_server(&[], |server| {
        let (mut deaf, mut other) = (server.connect(), server.connect());
        other.call(&["SET", "k", &value]);
        for round in 1..=800 {
            deaf.send_raw(b"GET k\r\nINCR n\r\n");
            while other.run("GET n") != Value::bulk(round.to_string()) {}
        }
        for round in 1..=800 {
            assert!(deaf.read() == Value::bulk(&value) && deaf.read().integer() == round);
        }
    });
}

#[test]
fn a_large_value_is_sent_as_it_was_when_read() {
    let value: Vec<u8> = (0..9_000_000u32).map(|index| (index % 251) as u8).collect();
    each_server(&[], |server| {
        let mut client = server.connect();
        client.call(&[&b"SET"[..], b"big", &value]);
        client.send_raw(b"MGET a big b\r\nSETRANGE big 0 changed\r\nDEL big\r\n");
        assert!(client.read().items()[1].bytes() == value);
        assert_eq!([client.read().integer(), client.read().integer()], [9_000_000, 1]);
    });
}

#[test]
fn what_came_before_a_half_close_is_answered() {
    each_server(&[], |server| {
        let mut client = server.connect();
        client.send_raw(b"SET a 1\r\nRENAME a b\r\nGET b\r\n*2\r\n$3\r\nDEL");
        client.socket().shutdown(Shutdown::Write).unwrap();
        assert_eq!(client.read_raw(17), b"+OK\r\n+OK\r\n$1\r\n1\r\n");
        assert!(client.try_read().is_err());
    });
}

#[test]
fn a_request_over_the_query_buffer_limit_closes_its_connection() {
    each_server(&["--client-query-buffer-limit", "1mb"], |server| {
        let mut client = server.connect();
        client.try_send_raw(&Client::frame(&["SET", "k", &"v".repeat(3 << 20)])).ok();
        assert!(client.try_read().is_err());
        wait_for_info(server, "client_query_buffer_limit_disconnections:1");
        assert_eq!(server.connect().run("EXISTS k").integer(), 0);
    });
}

#[test]
fn a_client_over_its_output_limit_is_closed_but_its_commands_finish() {
    each_server(&["--client-output-buffer-limit", "normal 1mb 0 0"], |server| {
        let mut client = server.connect();
        client.call(&["MSET", "a", &"v".repeat(600_000), "b", &"v".repeat(600_000)]);
        assert_eq!(client.run("GET a").bytes().len(), 600_000);
        client.send(&["MGET", "a", "b"]);
        assert!(client.try_read().is_err());
        wait_for_info(server, "client_output_buffer_limit_disconnections:1");
    });
}

#[test]
fn it_serves_on_a_unix_socket_and_removes_it() {
    each_server(&["--unixsocket", "sock"], |server| {
        let path = server.dir().join("sock");
        for _ in 0..8 {
            let mut stream = poll(|| UnixStream::connect(&path).ok()).unwrap();
            stream.write_all(b"CLIENT INFO\r\nQUIT\r\n").unwrap();
            let mut replies = String::new();
            stream.read_to_string(&mut replies).unwrap();
            assert!(replies.contains("sock:0 ") && replies.contains(" flags=U "), "{replies}");
        }
        server.connect().send(&["SHUTDOWN", "NOSAVE"]);
        assert!(server.wait_for_exit().success() && !path.exists());
    });
}

#[test]
fn it_serves_on_ipv6_where_the_host_has_it() {
    let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
    each_server(&["--bind", "127.0.0.1", "-::1"], |server| {
        assert_eq!(server.connect().run("SET k v"), Value::ok());
        let stream = TcpStream::connect(("::1", server.port()));
        assert_eq!(stream.is_ok(), has_ipv6);
        if let Ok(mut stream) = stream {
            stream.write_all(b"GET k\r\nQUIT\r\n").unwrap();
            assert_eq!(std::io::read_to_string(stream).unwrap(), "$1\r\nv\r\n+OK\r\n");
        }
    });
}

#[test]
fn a_signal_ends_it_cleanly() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        each_server(&["--pidfile", "pid"], |server| {
            let mut client = server.connect();
            assert_eq!(client.run("SET k v"), Value::ok());
            kill(Pid::from_raw(server.pid() as i32), signal).unwrap();
            assert!(server.wait_for_exit().success() && !server.dir().join("pid").exists());
            assert!(client.try_read().is_err());
        });
    }
}

#[test]
fn a_second_server_cannot_share_the_port() {
    let first = Server::start(Setup::shards(2), &[]);
    let mut second = Command::new(env!("CARGO_BIN_EXE_slotwise"));
    let second = second.args(["--bind", "127.0.0.1", "--port", &first.port().to_string()]);
    let output = second.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && message.lines().count() == 1, "{message}");
    assert!(
        message.contains("already in use") && message.contains("set another port"),
        "{message}"
    );
}

#[test]
fn no_program_can_share_the_port_by_asking_to() {
    let server = Server::start(Setup::shards(2), &[]);
    let other = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    other.set_reuse_address(true).and_then(|()| other.set_reuse_port(true)).unwrap();
    let bound = other.bind(&SocketAddr::from(([127, 0, 0, 1], server.port())).into());
    assert_eq!(bound.unwrap_err().kind(), ErrorKind::AddrInUse);
}

#[test]
fn too_few_file_descriptors_are_named() {
    let port = Port::reserve();
    let script = format!(r#"ulimit -n 20 && exec "$0" --bind 127.0.0.1 --port {}"#, port.number());
    let output = Command::new("sh").args(["-c", &script, env!("CARGO_BIN_EXE_slotwise")]).output();
    let message = String::from_utf8(output.unwrap().stderr).unwrap();
    assert!(message.contains("ulimit -n") && message.lines().count() == 1, "{message}");
}

#[test]
fn racing_clients_see_whole_writes() {
    const KEYS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
    each_server(&[], |server| {
        let race = |index: usize| {
            let mut client = server.connect();
            for round in 0..150 {
                let stamp = format!("{index}:{round}");
                let pairs = KEYS.iter().flat_map(|key| [*key, &stamp]);
                let replies = client.pipeline(&[
                    ["MSET"].into_iter().chain(pairs).collect::<Vec<_>>(),
                    ["COPY", KEYS[round % 6], KEYS[(round + 1) % 6], "REPLACE"].into(),
                    ["MGET"].into_iter().chain(KEYS).collect(),
                ]);
                let values = replies[2].items();
                assert!(values.iter().all(|value| *value == values[0]), "torn: {values:?}");
            }
        };
        std::thread::scope(|scope| (0..6).for_each(|index| _ = scope.spawn(move || race(index))));
    });
}

#[test]
fn long_values_arrive_whole_however_they_are_cut_and_mixed() {
    for setup in Setup::all() {
        let (server, mut rng) = (Server::start(setup, &[]), fastrand::Rng::with_seed(1));
        let mut client = server.connect();
        for batch in 0..24 {
            let (mut wire, mut expected) = (Vec::new(), Vec::new());
            // Enough short commands for the server to stop expecting long ones.
            (0..batch % 8 / 7 * 80).for_each(|_| _ = client.run("PING"));
            for _ in 0..rng.usize(1..4) {
                let len = rng.choice([10, 20_000, 32_768, 70_000, 1_200_000]).unwrap();
                let (key, mut value) = (vec![rng.u8(..3)], vec![rng.u8(..); len]);
                rng.fill(&mut value[len - 10..]);
                wire.extend(Client::frame(
                    &[&b"SET"[..], &key, &value, b"EX", b"100"][..rng.choice([3, 5]).unwrap()],
                ));
                expected.push(Value::ok());
                if rng.bool() {
                    value.push(b'!');
                    wire.extend(Client::frame(&[&b"APPEND"[..], &key, b"!"]));
                    expected.push(Value::Integer(value.len() as i64));
                }
                wire.extend(Client::frame(&[&b"GET"[..], &key]));
                expected.push(Value::Bulk(value));
            }
            wire.chunks(rng.usize(1000..200_000)).for_each(|piece| client.send_raw(piece));
            assert!(
                expected.into_iter().all(|reply| client.read() == reply),
                "batch {batch} on {setup}"
            );
        }
    }
}

#[test]
fn a_command_that_need_not_wait_leaves_its_pipeline_in_one_piece() {
    for setup in Setup::slotwise() {
        let server = Server::start(setup, &[]);
        let mut client = server.connect();
        for middle in ["XREAD BLOCK 0 STREAMS s 0", "XREAD STREAMS s 0", "BLPOP list 0", "WATCH s"]
        {
            let before = client.figure("total_writes_processed");
            client.send_raw(format!("XADD s * f v\nRPUSH list x\n{middle}\nECHO end\n").as_bytes());
            assert_eq!([(); 4].map(|()| client.read())[3].text(), "end");
            // The other is the reply of the first `INFO`.
            assert_eq!(client.figure("total_writes_processed") - before, 2, "{middle}");
        }
    }
}

#[test]
fn a_core_that_polls_busily_still_serves_wakes_and_times_out() {
    for setup in Setup::slotwise() {
        let server = Server::start(setup, &["--busy-poll-micros", "300"]);
        let (mut waiter, mut other) = (server.connect(), server.connect());
        for micros in ["300", "1000000", "0"] {
            assert_eq!(other.call(&["CONFIG", "SET", "busy-poll-micros", micros]), Value::ok());
            assert_eq!(waiter.run("BLPOP list 0.01"), other.run("LPOP list 1"));
            waiter.send(&["BLPOP", "list", "0"]);
            other.await_info("blocked_clients", "1");
            other.call(&["RPUSH", "list", micros]);
            assert_eq!(waiter.read(), other.call(&["EVAL", "return ARGV", "0", "list", micros]));
        }
    }
}
