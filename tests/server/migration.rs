//! Runs the commands of `docs/migration.md`, and restarts both servers after each step.

use std::{fs, thread};

use tempfile::TempDir;

use crate::support::{Peer, Server, Setup, finish, named, poll};

const PAGE: &str = include_str!("../../docs/migration.md");

struct Host {
    server: Server,
    file: String,
}

impl Host {
    fn start(setup: Setup, configuration: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let file = format!("{}/redis.conf", dir.path().display());
        fs::write(&file, configuration).unwrap();
        Self { server: Server::start_in(dir, setup, &[&file]), file }
    }

    fn run(&self, command: &str) -> String {
        let mut client = named("redis-cli");
        client.args(["-p", &self.server.port().to_string()]).args(command.split_whitespace());
        finish(client.env("REDISCLI_AUTH", "secret"), "").1
    }

    #[track_caller]
    fn await_reply(&self, command: &str, text: &str) {
        let replied = poll(|| self.run(command).contains(text).then_some(()));
        assert!(replied.is_some(), "{command} gave {}", self.run(command));
    }

    fn restart(&mut self) {
        self.run("SHUTDOWN SAVE");
        assert!(self.server.wait_for_exit().success());
        self.server.restart(self.server.setup(), &[&self.file]);
        self.await_reply("PING", "PONG");
    }
}

/// `hosts` has `OLD`, and then `NEW` once it has started.
fn follow(line: &str, hosts: &mut Vec<Host>) {
    const NAMES: [&str; 2] = ["OLD", "NEW"];
    let (line, awaited) = line.split_once("# ").unwrap_or((line, "OK"));
    let mut line = line.trim().to_owned();
    for (name, host) in NAMES.iter().zip(&*hosts) {
        line = line.replace(&format!("{name} 6379"), &format!("127.0.0.1 {}", host.server.port()));
    }
    match Vec::from_iter(line.splitn(4, ' '))[..] {
        ["redis-cli", "-h", name, command] => {
            let host = &hosts[NAMES.iter().position(|it| *it == name).unwrap()];
            host.await_reply(command, awaited);
        }
        // The next line starts from a copy.
        [] | [""] | ["scp", "OLD:/etc/redis/redis.conf", _] => {}
        ["slotwise", "/etc/redis/redis.conf"] => {
            let copy = fs::read_to_string(&hosts[0].file).unwrap();
            hosts.push(Host::start(Setup::shards(2), &copy));
        }
        _ => panic!("the test does not know how to run {line}"),
    }
}

fn moves_there_and_back(old: Setup) {
    let mut hosts = vec![Host::start(old, "requirepass secret\nrepl-diskless-sync-delay 0\n")];
    hosts[0].await_reply("ACL SETUSER app on >word ~app:* +@read -keys", "OK");
    let section = PAGE.split("\n## ").find(|it| it.starts_with("By replication")).unwrap();
    let steps = Vec::from_iter(section.split("```sh\n").skip(1));
    // Which host takes writes after each step, and whether the other follows it.
    let roles = [(0, false), (0, false), (0, true), (1, true), (0, true)];
    assert_eq!(steps.len(), roles.len());
    for ((step, (primary, is_followed)), count) in steps.into_iter().zip(roles).zip(1..) {
        step.split("```").next().unwrap().lines().for_each(|line| follow(line, &mut hosts));
        for host in &mut hosts {
            host.restart();
            assert_eq!(host.run("--user app -a word GET app:none"), "\n", "step {count}");
            assert!(host.run("--user app -a word KEYS *").starts_with("NOPERM"), "step {count}");
        }
        assert_eq!(hosts[primary].run("INCR steps"), format!("{count}\n"));
        if is_followed {
            hosts[1 - primary].await_reply("GET steps", &count.to_string());
            assert!(hosts[1 - primary].run("INCR steps").starts_with("READONLY"), "step {count}");
        }
    }
}

#[test]
fn roles_data_and_users_survive_a_restart_after_each_step() {
    moves_there_and_back(Setup::shards(1));
}

#[test]
#[ignore = "needs Redis and Valkey"]
fn the_steps_hold_for_each_version_that_the_page_names() {
    thread::scope(|scope| {
        for peer in [Peer::Redis70, Peer::Redis74, Peer::Redis, Peer::Valkey] {
            scope.spawn(move || moves_there_and_back(Setup::Peer(peer)));
        }
    });
}
