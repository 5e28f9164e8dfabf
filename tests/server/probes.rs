//! The program as `redis-cli`. Each table also runs with Redis's own, which confirms it.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::process::{Command, Stdio};
use std::thread;

use crate::support::{Authority, Client, Port, Running, Server, Setup, cached, finish, named};

const WARNING: &str = "Warning: Using a password with '-a' or '-u' option on the command line \
    interface may not be safe.\n";

/// A line of shell, its exit code, its standard output, and how its standard error starts.
type Case = (&'static str, i32, &'static str, &'static str);

/// `cli` has the port and the password. `bare` has neither.
#[rustfmt::skip]
const CASES: &[Case] = &[
    ("cli -h localhost -t 1.5 ping", 0, "PONG\n", ""),
    ("bare -p $PORT ping", 0, "NOAUTH Authentication required.\n\n", ""),
    ("bare -p $PORT -e ping", 1, "", "NOAUTH Authentication required.\n"),
    ("bare -p $PORT -a -secret ping", 0, "PONG\n", WARNING),
    ("bare -s socket --pass -secret --no-auth-warning --raw incr n", 0, "1\n", ""),
    ("cli --no-auth-warning -a wrong ping", 0, "NOAUTH Authentication required.\n\n", "AUTH failed: WRONGPASS"),
    ("cli --no-auth-warning --user ann --pass word acl whoami", 0, "ann\n", ""),
    ("bare -u redis://ann:w%6frd@127.0.0.1:$PORT/2 set a 2", 0, "OK\n", WARNING),
    ("cli -n 2 get a; cli get a", 0, "2\n\n", ""),
    ("cli -n 99 ping", 0, "PONG\n", "SELECT 99 failed: ERR DB index is out of range\n"),
    ("bare -p $CLOSED ping", 1, "", "Could not connect to Redis at 127.0.0.1:"),
    ("bare -s none ping", 1, "", "Could not connect to Redis at none: No such file or directory\n"),
    ("bare -p 70000 ping", 1, "", "Invalid server port"),
    ("bare --nonsense ping", 1, "", "Unrecognized option"),
    ("printf 'a\\r\\n\\377' | cli -x set k; cli --no-raw get k", 0, "OK\n\"a\\r\\n\\xff\"\n", ""),
    ("cli -r 3 -i 0.01 incrby r -1", 0, "-1\n-2\n-3\n", ""),
    ("cli --name me client getname", 0, "me\n", ""),
    ("cli info cluster", 0, "# Cluster\r\ncluster_enabled:0\r\n", ""),
    ("cli -d , -D . eval 'return {1,{\"a\",false},{}}' 0", 0, "1,a,,.", ""),
    ("cli --no-raw eval 'return {1,{\"a\",false},{}}' 0", 0, "1) (integer) 1\n2) 1) \"a\"\n   2) (nil)\n3) (empty array)\n", ""),
    ("cli --no-raw eval 'return {1,2,3,4,5,6,7,8,9,{1,2}}' 0 | tail -n 3", 0, " 9) (integer) 9\n10) 1) (integer) 1\n    2) (integer) 2\n", ""),
    ("cli --no-raw lpop k", 0, "(error) WRONGTYPE Operation against a key holding the wrong kind of value\n", ""),
    ("cli -3 --no-raw eval 'return {map={a={1,{double=2.5}}}}' 0", 0, "1# \"a\" => \n   1) (integer) 1\n   2) (double) 2.5\n", ""),
    ("cli -3 config get hz", 0, "hz 10\n", ""),
    ("printf 'multi\\r\\n\\nset \"a b\" 1\\nexec\\nget \"\\nquit\\nping' | cli", 0, "OK\nQUEUED\nOK\nInvalid argument(s)\n", ""),
    ("echo get | cli -e", 0, "ERR wrong number of arguments for 'get' command\n\n", ""),
    ("cli --csv eval 'return {1,{\"a\\n\",false},{},{err=\"E x\"}}' 0", 0, "1,\"a\\n\",NULL,,ERROR,\"E x\"\n", ""),
    ("cli --json eval 'return {{map={[1]={double=2.5}}},{\"é\\1\",false}}' 0", 0, "[{\"1\":2.5},[\"é\\u0001\",null]]\n", ""),
    ("cli --json config get hz; cli -2 --json config get hz", 0, "{\"hz\":\"10\"}\n[\"hz\",\"10\"]\n", ""),
    ("echo 'return {KEYS,ARGV}' > s; cli --csv --eval s k , v , ; cli --json --eval s k", 0, "\"k\",\"v\",\",\"\n[[\"k\"],[]]\n", ""),
    ("cli --eval none", 1, "", "Can't open file 'none': No such file or directory\n"),
    ("seq -f 'set s:%g 1' 40 | cli > s; cli --scan --count 3 --pattern 's:?9' | sort -u", 0, "s:19\ns:29\ns:39\n", ""),
    ("bare -p $PORT --scan", 1, "", "SCAN error: NOAUTH Authentication required.\n"),
    ("cli -p $TLS --tls --insecure --cert $CERT --key $KEY --tls-ciphers HIGH --tls-ciphersuites TLS_AES_128_GCM_SHA256 ping", 0, "PONG\n", ""),
    ("cli -p $TLS --tls --insecure --tls-ciphers none ping", 1, "", "Could not negotiate a TLS connection: "),
    ("export SSL_CERT_FILE=$CA; cli -h 127.0.0.1 -p $TLS --tls --cert $CERT --key $KEY ping", 0, "PONG\n", ""),
    ("cli -p $TLS --tls --cacert $CA --cert $CERT --key $KEY --sni any ping", 0, "PONG\n", ""),
    ("cli -u rediss://127.0.0.1:$TLS --insecure --cert $CERT --key $KEY ping", 0, "PONG\n", ""),
    ("cli -p $TLS --tls --cert $CERT --key $KEY ping", 1, "", "Could not connect to Redis at"),
    ("cli -p $TLS --tls --cacert none ping", 1, "", "Could not negotiate a TLS connection: "),
    ("cli -p $TLS ping 2>/dev/null", 1, "", ""),
    ("cli shutdown nosave", 0, "", ""),
];

fn runs_cases(program: &str) {
    let (authority, tls_port, closed) = (Authority::new("test"), Port::reserve(), Port::reserve());
    let flags = format!(
        "--requirepass -secret --user ann on >word ~* +@all --unixsocket socket --tls-port {} {}",
        tls_port.number(),
        authority.flags("server").join(" ")
    );
    let server = Server::start(Setup::shards(2), &Vec::from_iter(flags.split(' ')));
    std::os::unix::fs::symlink(program, server.dir().join("redis-cli")).unwrap();
    let identity = authority.issue("client");
    let functions =
        r#"bare() { ./redis-cli "$@"; }; cli() { REDISCLI_AUTH=-secret bare -p $PORT "$@"; }"#;
    let ports = [("PORT", server.port()), ("TLS", tls_port.number()), ("CLOSED", closed.number())];
    for &(line, code, output, error) in CASES {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{functions}; {line}")]).current_dir(server.dir());
        shell.envs(ports.map(|(name, port)| (name, port.to_string()))).env_remove("REDISCLI_AUTH");
        shell.env("CA", &authority.own.certificate);
        let actual = finish(shell.env("CERT", &identity.certificate).env("KEY", &identity.key), "");
        let has_error = actual.2.starts_with(error) && actual.2.is_empty() == error.is_empty();
        assert!((actual.0, &*actual.1) == (code, output) && has_error, "{line} gave {actual:?}");
    }
}

#[test]
fn probes_get_the_output_and_the_exit_codes_that_they_expect() {
    runs_cases(env!("CARGO_BIN_EXE_slotwise"));
}

#[test]
#[ignore = "needs a real Redis"]
fn the_client_of_redis_gives_the_same() {
    runs_cases(cached("redis/bin/redis-cli").to_str().unwrap());
}

#[test]
fn redirections_are_followed_only_when_that_is_asked_for() {
    let node = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = node.local_addr().unwrap().port().to_string();
    let (get, asking) = (Client::frame(&["get", "k"]), Client::frame(&["ASKING"]));
    let moved = format!("MOVED 1 127.0.0.1:{port}");
    let connections = [
        vec![(get.clone(), format!("-{moved}\r\n"))],
        vec![(get.clone(), format!("-{moved}\r\n"))],
        vec![(get.clone(), format!("-ASK 1 :{port}\r\n"))],
        vec![(asking, "+OK\r\n".into()), (get, "$1\r\nv\r\n".into())],
    ];
    let node = thread::spawn(move || {
        for (dialogue, stream) in connections.into_iter().zip(node.incoming()) {
            let mut stream = stream.unwrap();
            for (expected, reply) in dialogue {
                let mut request = vec![0; expected.len()];
                stream.read_exact(&mut request).unwrap();
                assert_eq!(request, expected);
                stream.write_all(reply.as_bytes()).unwrap();
            }
        }
    });
    let get = |flag| finish(named("redis-cli").args([flag, "-p", &port, "get", "k"]), "").1;
    assert_eq!([get("--raw"), get("-c")], [format!("{moved}\n\n"), "v\n".into()]);
    node.join().unwrap();
}

#[test]
fn a_subscriber_prints_messages_and_keeps_its_arguments_out_of_the_process_list() {
    let server = Server::start(Setup::shards(1), &["--requirepass", "secret"]);
    let uri = format!("redis://secret@127.0.0.1:{}", server.port());
    let mut command = named("valkey-cli");
    command.args(["--no-auth-warning", "-u", &uri, "subscribe", "news"]).stdout(Stdio::piped());
    let mut subscriber = Running(command.spawn().unwrap());
    let mut lines = BufReader::new(subscriber.0.stdout.take().unwrap()).lines();
    let mut next = || [(); 3].map(|()| lines.next().unwrap().unwrap());
    assert_eq!(next(), ["subscribe", "news", "1"]);
    let shown = fs::read_to_string(format!("/proc/{}/cmdline", subscriber.0.id())).unwrap();
    assert_eq!(shown.trim_end_matches('\0'), "valkey-cli");
    server.connect().pipeline(&[&["AUTH", "secret"][..], &["PUBLISH", "news", "hello"]]);
    assert_eq!(next(), ["message", "news", "hello"]);
}
