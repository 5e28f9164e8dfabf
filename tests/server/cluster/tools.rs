//! Stock tools and a stock client library against a slotwise cluster.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use super::Node;
use crate::support::{Peer, Setup, Value, poll};

fn try_tool(name: &str, line: &str) -> Result<String, String> {
    let mut command = Command::new(Peer::Redis.program().with_file_name(name));
    let output = command.args(line.split(' ')).stdin(Stdio::null()).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into();
    if output.status.success() { Ok(text) } else { Err(text) }
}

/// Runs `redis-cli --cluster`, and waits for the nodes to agree on the outcome.
#[track_caller]
fn manage(line: &str, member: &Node) {
    try_tool("redis-cli", &format!("--cluster {line} --cluster-yes"))
        .unwrap_or_else(|text| panic!("{line}: {text}"));
    let check = || try_tool("redis-cli", &format!("--cluster check {}", member.address()));
    poll(|| check().ok()).unwrap_or_else(|| panic!("after {line}: {:?}", check()));
}

#[test]
#[ignore = "needs Redis and redis-py"]
fn redis_cli_manages_a_cluster_while_redis_py_writes() {
    let [mut a, mut b, mut c, mut spare] = [(); 4].map(|()| Node::start(Setup::shards(2)));
    manage(&format!("create {} {} {}", a.address(), b.address(), c.address()), &a);
    [&mut a, &mut b, &mut c].into_iter().for_each(|node| node.await_state("ok"));

    let python = Peer::Redis.program().ancestors().nth(3).unwrap().join("redis-py/bin/python");
    let mut writer = Command::new(python)
        .args([
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/server/cluster/client.py"),
            &a.server.port().to_string(),
        ])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect(".ci/run installs redis-py");
    assert_eq!(
        BufReader::new(writer.stdout.take().unwrap()).lines().next().unwrap().unwrap(),
        "filled"
    );

    manage(
        &format!(
            "reshard {} --cluster-from {} --cluster-to {} --cluster-slots 300",
            a.address(),
            a.id,
            b.id
        ),
        &a,
    );
    manage(&format!("rebalance {} --cluster-threshold 1", a.address()), &a);
    manage(
        &format!(
            "add-node {} {} --cluster-slave --cluster-master-id {}",
            spare.address(),
            a.address(),
            b.id
        ),
        &a,
    );
    spare.await_info("master_link_status", "up");
    for node in [&mut a, &mut b, &mut c] {
        node.await_text("CLUSTER NODES", |text| text.contains("slave"));
    }
    spare.ok("CLUSTER FAILOVER");
    b.await_info("role", "slave");
    // A move that was begun and abandoned.
    c.ok(&format!("CLUSTER SETSLOT 3300 IMPORTING {}", a.id));
    a.ok(&format!("CLUSTER SETSLOT 3300 MIGRATING {}", c.id));
    poll(|| try_tool("redis-cli", &format!("--cluster fix {} --cluster-yes", a.address())).ok())
        .expect("it is fixed");
    drop(writer.stdin.take());
    assert!(writer.wait().unwrap().success());
    assert_eq!(
        [&mut a, &mut spare, &mut c].map(|node| node.run("DBSIZE").integer()).iter().sum::<i64>(),
        500
    );
    assert_eq!(c.run("SET b 1"), Value::ok());

    manage(&format!("del-node {} {}", a.address(), b.id), &a);
    assert!(!a.run("CLUSTER NODES").text().contains(&b.id));
    let report = try_tool(
        "redis-benchmark",
        &format!("--cluster -p {} -t set,get -n 2000 -q", a.server.port()),
    )
    .unwrap();
    assert_eq!(report.matches("requests per second").count(), 2, "{report}");
}
