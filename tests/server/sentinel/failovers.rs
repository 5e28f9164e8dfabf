//! Failovers of a primary with two replicas, by sentinels and over nodes of each make.

use super::process::{Kind, Sentinel, field, watch};
use crate::support::{Peer, Server, Setup, Value, poll};

const REDIS_NODES: Setup = Setup::Peer(Peer::Redis);
const REDIS: Kind = Kind::Stock(Peer::Redis);
const VALKEY: Kind = Kind::Stock(Peer::Valkey);

struct Deployment {
    /// The primary is first.
    nodes: Vec<Server>,
    sentinels: Vec<Sentinel>,
}

impl Deployment {
    /// Each sentinel has a quorum of its own. One that can never reach it votes, but never leads.
    fn start(setup: Setup, sentinels: &[(Kind, usize)]) -> Self {
        let node = |flags: &[&str]| {
            Server::start(setup, &[&["--repl-diskless-sync-delay", "0"], flags].concat())
        };
        let primary = node(&[]);
        primary.connect().run("SET before 1");
        let port = primary.port();
        let mut nodes = vec![primary];
        for priority in 1..=2 {
            let (port, priority) = (port.to_string(), priority.to_string());
            nodes.push(node(&["--replicaof", "127.0.0.1", &port, "--replica-priority", &priority]));
        }
        let start = |&(kind, quorum): &_| Sentinel::start(kind, &watch(port, quorum));
        let deployment = Self { nodes, sentinels: sentinels.iter().map(start).collect() };
        deployment.await_agreement();
        deployment
    }

    /// Until every sentinel knows the others, the primary, and that the replicas are linked to it.
    fn await_agreement(&self) {
        let port = self.nodes[0].port().to_string();
        let is_linked = |it: &&Value| {
            field(it, "master-link-status") == "ok"
                && field(it, "master-port") == port
                && field(it, "flags") == "slave"
        };
        for sentinel in &self.sentinels {
            sentinel.await_field("port", &port);
            sentinel.await_field("num-other-sentinels", &(self.sentinels.len() - 1).to_string());
            let linked = || {
                sentinel
                    .connect()
                    .run("SENTINEL REPLICAS main")
                    .items()
                    .iter()
                    .filter(is_linked)
                    .count()
            };
            poll(|| (linked() == self.nodes.len() - 1).then_some(())).expect("the replicas follow");
        }
    }

    fn kill_primary(&mut self) {
        self.nodes.remove(0);
        self.await_agreement();
        self.nodes[0].connect().run("SET after 2");
        for node in &self.nodes {
            let expected = Value::Array(["1", "2"].map(Value::bulk).into());
            poll(|| (node.connect().run("MGET before after") == expected).then_some(())).unwrap();
        }
    }
}

#[test]
fn slotwise_fails_over_slotwise_twice() {
    let mut deployment = Deployment::start(Setup::shards(2), &[(Kind::Slotwise, 2); 3]);
    deployment.kill_primary();
    deployment.kill_primary();
}

#[test]
#[ignore = "needs Redis and Valkey"]
fn primaries_that_crash_together_are_all_replaced_at_the_first_attempt() {
    let start = |flags: &[&str]| Server::start(REDIS_NODES, flags);
    let primaries = [(); 6].map(|()| start(&["--repl-diskless-sync-delay", "0"]));
    let replicas =
        primaries.each_ref().map(|it| start(&["--replicaof", "127.0.0.1", &it.port().to_string()]));
    let lines = |quorum| {
        // With the default failover-timeout, a lost election would outlast the test.
        let of_primary = |(name, primary): (usize, &Server)| {
            format!(
                "sentinel monitor {name} 127.0.0.1 {} {quorum}\nsentinel down-after-milliseconds {name} 1000\n",
                primary.port()
            )
        };
        String::from_iter(primaries.iter().enumerate().map(of_primary))
    };
    let sentinels = [(Kind::Slotwise, 2), (REDIS, 9), (VALKEY, 9)]
        .map(|(kind, quorum)| Sentinel::start(kind, &lines(quorum)));
    let all_report = |text: &str, count| {
        let reports =
            |it: &Sentinel| it.connect().run("INFO sentinel").text().matches(text).count() == count;
        poll(|| sentinels.iter().all(reports).then_some(())).expect(text);
    };
    all_report("slaves=1,sentinels=3", 6);
    let is_linked =
        |it: &Server| it.connect().run("INFO replication").text().contains("master_link_status:up");
    poll(|| replicas.iter().all(is_linked).then_some(())).unwrap();
    drop(primaries);
    replicas
        .iter()
        .for_each(|it| all_report(&format!("status=ok,address=127.0.0.1:{},", it.port()), 1));
}

#[test]
#[ignore = "needs Redis and Valkey"]
fn stock_sentinels_fail_over_slotwise() {
    Deployment::start(Setup::shards(2), &[(REDIS, 2), (REDIS, 2), (VALKEY, 2)]).kill_primary();
}

#[test]
#[ignore = "needs Redis and Valkey"]
fn slotwise_leads_with_the_votes_of_redis_and_valkey() {
    let mut deployment =
        Deployment::start(REDIS_NODES, &[(Kind::Slotwise, 3), (REDIS, 9), (VALKEY, 9)]);
    deployment.kill_primary();
    assert!(deployment.sentinels[0].log().contains("+elected-leader"));
}

#[test]
#[ignore = "needs Redis and Valkey"]
fn stock_sentinels_lead_with_the_votes_of_slotwise() {
    for stock in [REDIS, VALKEY] {
        let mut deployment =
            Deployment::start(REDIS_NODES, &[(stock, 3), (Kind::Slotwise, 9), (Kind::Slotwise, 9)]);
        deployment.kill_primary();
        assert!(deployment.sentinels[0].log().contains("+elected-leader"));
    }
}

#[test]
#[ignore = "needs Redis and Valkey"]
fn a_mixed_quorum_fails_over_on_request_and_after_a_crash() {
    let mut deployment =
        Deployment::start(REDIS_NODES, &[(Kind::Slotwise, 2), (REDIS, 2), (VALKEY, 2)]);
    assert_eq!(deployment.sentinels[0].connect().run("SENTINEL FAILOVER main"), Value::ok());
    deployment.nodes.rotate_left(1);
    deployment.await_agreement();
    deployment.kill_primary();
}

#[test]
#[ignore = "needs Redis and Valkey"]
fn one_file_passes_between_slotwise_and_stock_sentinels() {
    for stock in [REDIS, VALKEY] {
        let mut deployment = Deployment::start(REDIS_NODES, &[(stock, 2), (Kind::Slotwise, 2)]);
        deployment.kill_primary();
        // With nobody left to learn from, all that it knows is from the file.
        deployment.nodes.clear();
        deployment.sentinels.truncate(1);
        let sentinel = &mut deployment.sentinels[0];
        for change in [
            "SENTINEL SET main parallel-syncs 3 auth-user app auth-pass pw rename-command CONFIG c",
            "SENTINEL CONFIG SET announce-port 5 sentinel-user ops sentinel-pass pw",
            "ACL SETUSER ops on >pw &+s* +@all -shutdown",
            "SENTINEL FLUSHCONFIG",
        ] {
            assert_eq!(sentinel.connect().run(change), Value::ok(), "{change}");
        }
        let state = |sentinel: &Sentinel| {
            let fields =
                ["port", "config-epoch", "num-slaves", "num-other-sentinels", "parallel-syncs"];
            let commands = [
                "SENTINEL MYID",
                "SENTINEL CONFIG GET *",
                "AUTH ops pw",
                "SENTINEL SET main quorum 2",
            ];
            let mut client = sentinel.connect();
            (fields.map(|name| sentinel.field(name)), commands.map(|command| client.run(command)))
        };
        let expected = state(sentinel);
        for kind in [Kind::Slotwise, stock] {
            sentinel.restart_as(kind);
            assert_eq!(state(sentinel), expected, "{kind:?}");
            assert!(sentinel.file().contains("sentinel auth-pass main pw"), "{kind:?}");
        }
    }
}
