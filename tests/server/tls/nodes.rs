//! TLS between servers: replication, Sentinel, the cluster bus and `MIGRATE`.

use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};

use super::*;
use crate::sentinel::process::{Kind, Sentinel, watch};
use crate::support::{Peer, poll};

const REDIS: Setup = Setup::Peer(Peer::Redis);
const VALKEY: Setup = Setup::Peer(Peer::Valkey);
const REPLICATION: [&str; 4] = ["--tls-replication", "yes", "--repl-diskless-sync-delay", "0"];

fn follow(replica: &Secured, primary: &Secured) -> Client {
    let mut client = replica.server.connect();
    assert_eq!(client.run(&format!("REPLICAOF 127.0.0.1 {}", primary.port.number())), Value::ok());
    client
}

fn replicates(setups: [Setup; 2]) {
    let authority = Authority::new("root");
    let [primary, replica] = setups.map(|setup| Secured::start(setup, &authority, &REPLICATION));
    let (mut writer, value) = (primary.server.connect(), noise(3_000_000));
    writer.call(&[&b"SET"[..], b"saved", &value]);
    primary.set(&["repl-backlog-size", "16mb"]);
    let mut reader = follow(&replica, &primary);
    for key in ["streamed", "resumed"] {
        reader.await_info("master_link_status", "up");
        writer.call(&[b"SET", key.as_bytes(), &value]);
        assert_eq!(writer.run("WAIT 1 0"), Value::Integer(1));
        assert!(reader.call(&["GET", key]).bytes() == value);
        assert!(writer.info("slave0").contains(&format!("port={},", replica.port.number())));
        assert_eq!(writer.run("CLIENT KILL TYPE replica"), Value::Integer(1));
    }
    assert!(reader.run("GET saved").bytes() == value);
    assert_eq!(writer.figure("sync_full"), 1);
}

#[test]
fn a_replica_syncs_follows_and_resumes() {
    replicates([URING, EPOLL]);
    replicates([EPOLL, URING]);
}

#[test]
#[ignore = "needs Redis and Valkey"]
fn replication_works_with_peers_in_either_role() {
    for setups in [[REDIS, URING], [URING, REDIS], [VALKEY, URING], [URING, VALKEY]] {
        replicates(setups);
    }
}

#[test]
fn a_replica_checks_its_primary_and_shows_its_client_certificate() {
    let (authority, stranger) = (Authority::new("root"), Authority::new("stranger"));
    let [for_servers, for_clients] = [("one", ServerAuth), ("two", ClientAuth)]
        .map(|(name, usage)| authority.issue_with(name, |it| it.extended_key_usages = vec![usage]));
    let [primary, replica] = [(); 2].map(|()| Secured::start(URING, &authority, &REPLICATION));
    let await_log = |text| poll(|| replica.server.log().contains(text).then_some(())).expect(text);
    replica.set(&["tls-cert-file", &for_servers.certificate, "tls-key-file", &for_servers.key]);
    replica.set(&["tls-ca-cert-file", &stranger.own.certificate]);
    let mut reader = follow(&replica, &primary);
    await_log("certificate verify failed");
    replica.set(&["tls-ca-cert-file", &authority.own.certificate]);
    await_log("unsupported certificate");
    let Identity { certificate, key } = &for_clients;
    replica.set(&["tls-client-cert-file", certificate, "tls-client-key-file", key]);
    reader.await_info("master_link_status", "up");
}

fn fails_over(kinds: [Kind; 2]) {
    let authority = Authority::new("root");
    let [primary, replica] = [(); 2].map(|()| Secured::start(URING, &authority, &REPLICATION));
    follow(&replica, &primary).await_info("master_link_status", "up");
    let files = authority.flags("sentinel");
    let files = String::from_iter(files.chunks(2).map(|it| format!("{} {}\n", &it[0][2..], it[1])));
    let users = "tls-auth-clients-user CN\nuser client on >secret &* +@all\n";
    let sentinels = kinds.map(|kind| {
        let (port, watched) = (Port::reserve(), watch(primary.port.number(), 2));
        let lines =
            format!("{files}tls-port {}\ntls-replication yes\n{users}{watched}", port.number());
        (Sentinel::start(kind, &lines), port)
    });
    for (sentinel, _) in &sentinels {
        sentinel.await_field("num-other-sentinels", "1");
        sentinel.await_field("num-slaves", "1");
    }
    drop(primary);
    let (config, promoted) =
        (client(&authority, Some(&authority.issue("client"))), replica.port.number());
    for (sentinel, port) in &sentinels {
        sentinel.await_field("port", &promoted.to_string());
        let mut asker = Secure::connect(port.number(), &config);
        assert_eq!(asker.run("ACL WHOAMI").text(), "client");
        // More output than a socket holds.
        asker.send_raw(&b"COMMAND\r\n".repeat(500)).unwrap();
        let first = asker.read().unwrap();
        (1..500).for_each(|_| assert!(asker.read().unwrap() == first));
        let address = asker.run("SENTINEL GET-MASTER-ADDR-BY-NAME main");
        assert_eq!(address.items()[1].text(), promoted.to_string());
        Secure::connect(port.number(), &client(&authority, None)).try_call(&["PING"]).unwrap_err();
    }
}

#[test]
fn sentinels_agree_on_a_failover() {
    fails_over([Kind::Slotwise; 2]);
}

#[test]
#[ignore = "needs Redis"]
fn a_sentinel_shares_a_quorum_with_one_of_redis() {
    fails_over([Kind::Slotwise, Kind::Stock(Peer::Redis)]);
}

fn forms_a_cluster(setups: [Setup; 2]) {
    let (authority, buses) = (Authority::new("root"), [(); 2].map(|()| Port::reserve()));
    let [first, second] = [0, 1].map(|index| {
        let bus = buses[index].number().to_string();
        let flags = ["--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-port", &bus];
        Secured::start(
            setups[index],
            &authority,
            &[&flags[..], &["--tls-auth-clients", "no"]].concat(),
        )
    });
    let (mut source, mut target) = (first.server.connect(), second.server.connect());
    let (port, tls_port) = (second.server.port(), second.port.number());
    source.run("CLUSTER ADDSLOTSRANGE 0 8191");
    target.run("CLUSTER ADDSLOTSRANGE 8192 16383");
    source.run(&format!("CLUSTER MEET 127.0.0.1 {tls_port} {}", buses[1].number()));
    for node in [&mut source, &mut target] {
        poll(|| node.run("CLUSTER INFO").text().contains("state:ok").then_some(())).unwrap();
    }

    let config = client(&authority, Some(&authority.issue("client")));
    let moved = |port| Value::Error(format!("MOVED 15495 127.0.0.1:{port}").into());
    poll(|| (source.run("GET a") == moved(port)).then_some(())).expect("both ports are known");
    assert_eq!(first.connect(&config).run("GET a"), moved(tls_port));
    let mut eavesdropper = Secure::connect(buses[0].number(), &client(&authority, None));
    let refusal = eavesdropper.read().unwrap_err().to_string();
    assert!(refusal.contains("CertificateRequired"), "{refusal}");

    let (value, mut subscriber) = (noise(2_000_000), second.server.connect());
    subscriber.run("SUBSCRIBE news");
    source.call(&[&b"PUBLISH"[..], b"news", &value]);
    assert!(subscriber.read().items()[2].bytes() == value);

    source.call(&[&b"SET"[..], b"b", &value]);
    target.run(&format!("CLUSTER SETSLOT 3300 IMPORTING {}", source.run("CLUSTER MYID").text()));
    assert_eq!(source.run(&format!("MIGRATE 127.0.0.1 {tls_port} b 0 20000")), Value::ok());
    target.run("ASKING");
    assert!(target.run("GET b").bytes() == value);

    // Without `tls-replication`, a replica goes to its primary's plain port.
    source.run("CLUSTER DELSLOTSRANGE 0 8191");
    let id = target.run("CLUSTER MYID");
    assert_eq!(source.call(&["CLUSTER", "REPLICATE", id.text()]), Value::ok());
    source.await_info("master_port", &port.to_string());
}

#[test]
fn a_cluster_forms_redirects_and_migrates() {
    forms_a_cluster([URING, EPOLL]);
}

#[test]
#[ignore = "needs Redis"]
fn a_cluster_forms_with_redis() {
    forms_a_cluster([URING, REDIS]);
    forms_a_cluster([REDIS, URING]);
}
