//! What clients see of a cluster. With two primaries, `b`, `c` and `f` are the first's, in slots 3300,
//! 7365 and 3168, and `a` is the second's, in slot 15495.

use super::{Node, either, form};
use crate::support::{Setup, transcript};

#[test]
fn a_standalone_server_refuses_cluster_commands() {
    transcript(
        "
        CLUSTER INFO          => -ERR This instance has cluster support disabled
        CLUSTER ADDSLOTS 1    => -ERR This instance has cluster support disabled
        CLUSTER KEYSLOT a     => -ERR This instance has cluster support disabled
        ASKING                => -ERR This instance has cluster support disabled
        READONLY              => -ERR This instance has cluster support disabled
        ",
    );
}

#[test]
fn a_lone_node_serves_once_it_has_every_slot() {
    for setup in Setup::all() {
        Node::start(setup).play(
            r#"
            GET a                                => -CLUSTERDOWN Hash slot not served
            CLUSTER ADDSLOTS 15495 15495         => -ERR Slot 15495 specified multiple times
            CLUSTER ADDSLOTS 15495               => OK
            GET a                                => -CLUSTERDOWN The cluster is down
            CONFIG SET cluster-allow-reads-when-down yes => OK
            GET a                                => nil
            SET a 1                              => -CLUSTERDOWN The cluster is down and only accepts read commands
            CLUSTER ADDSLOTSRANGE 0 16383        => -ERR Slot 15495 is already busy
            CLUSTER FLUSHSLOTS                   => OK
            CLUSTER DELSLOTS 1                   => -ERR Slot 1 is already unassigned
            CLUSTER ADDSLOTSRANGE 0 16383        => OK
            SET a 1                              ~> OK
            MSET {a}1 1 {a}2 2                   => OK
            SET b 1 PX 1                         => OK
            CLUSTER KEYSLOT x{a}                 => 15495
            CLUSTER COUNTKEYSINSLOT 15495        => 3
            CLUSTER GETKEYSINSLOT 15495 10       => unordered["a", "{a}1", "{a}2"]
            CLUSTER GETKEYSINSLOT 15495 1        => [*]
            CLUSTER COUNTKEYSINSLOT 3300         ~> 0
            DEBUG RELOAD                         => OK
            CLUSTER COUNTKEYSINSLOT 15495        => 3
            SCAN 0 COUNT 1000                    => ["0", unordered["a", "{a}1", "{a}2"]]
            RANDOMKEY                            => ~"*a*"
            CLUSTER SLOTS                        => [[0, 16383, [*, *, *, []]]]
            CLUSTER SHARDS                       => [["slots", [0, 16383], "nodes", [["id", *, "port", ...]]]]
            CLUSTER FLUSHSLOTS                   => -ERR DB must be empty to perform CLUSTER FLUSHSLOTS.
            CLUSTER RESET                        => -ERR CLUSTER RESET can't be called with master nodes containing keys
            FLUSHALL                             => OK
            CLUSTER COUNTKEYSINSLOT 15495        => 0
            SET a 1                              => OK
            CLUSTER COUNTKEYSINSLOT 15495        => 1
            DEL a                                => 1
            CLUSTER BUMPEPOCH                    => +"BUMPED 1"
            CLUSTER BUMPEPOCH                    => +"STILL 1"
            CLUSTER RESET HARD                   => OK
            CLUSTER INFO                         => ~"*slots_assigned:0*current_epoch:0*"
            INFO server cluster                  => ~"*redis_mode:cluster*cluster_enabled:1*"
            "#,
        );
    }
}

#[test]
fn mistakes_get_the_errors_of_redis() {
    let [node] = form([either()], 1);
    node.play(
        r#"
        CLUSTER COUNTKEYSINSLOT 99999        => -ERR Invalid slot
        CLUSTER GETKEYSINSLOT 1 -1           => -ERR Invalid slot or number of keys
        CLUSTER GETKEYSINSLOT x 1            => -ERR value is not an integer or out of range
        CLUSTER ADDSLOTS 16384               => -ERR Invalid or out of range slot
        CLUSTER ADDSLOTSRANGE 1 2 3          => -ERR wrong number of arguments for 'cluster|addslotsrange' command
        CLUSTER DELSLOTSRANGE 5 2            => -ERR start slot number 5 is greater than end slot number 2
        CLUSTER SETSLOT 1 STABLE 1           => -ERR Invalid CLUSTER SETSLOT action or number of arguments. Try CLUSTER HELP
        CLUSTER SETSLOT 1 MIGRATING x        => -ERR I don't know about node x
        CLUSTER SETSLOT 1 IMPORTING x        => -ERR I'm already the owner of hash slot 1
        CLUSTER MEET a 1                     => -ERR Invalid node address specified: a:1
        CLUSTER MEET 127.0.0.1 1 x           => -ERR Invalid bus port specified: x
        CLUSTER MEET 127.0.0.1 99999         => -ERR Invalid node address specified: 127.0.0.1:99999
        CLUSTER FAILOVER                     => -ERR You should send CLUSTER FAILOVER to a replica
        CLUSTER SET-CONFIG-EPOCH -1          => -ERR Invalid config epoch specified: -1
        CLUSTER SET-CONFIG-EPOCH 2           => -ERR Node config epoch is already non-zero
        CLUSTER REPLICAS x                   => -ERR Unknown node x
        CLUSTER FORGET x                     => -ERR Unknown node x
        SELECT 0                             => OK
        SELECT 1                             => -ERR SELECT is not allowed in cluster mode
        MOVE a 0                             => -ERR MOVE is not allowed in cluster mode
        SWAPDB 0 0                           => -ERR SWAPDB is not allowed in cluster mode
        COPY {a}1 {a}2 DB 1                  => -ERR DB index is out of range
        REPLICAOF NO ONE                     => -ERR REPLICAOF not allowed in cluster mode.
        FAILOVER                             => -ERR FAILOVER not allowed in cluster mode. Use CLUSTER FAILOVER command instead.
        SORT a BY {a}* GET {a}*{b} GET #     => []
        SORT a BY x*                         => -ERR BY option of SORT denied in Cluster mode when ...
        SORT a GET {*}                       => -ERR GET option of SORT denied in Cluster mode when ...
        "#,
    );
}

#[test]
fn commands_transactions_and_scripts_keep_to_one_slot_of_this_node() {
    let [first, second] = form([either(); 2], 2);
    first.play(
        &r##"
        GET a                                => -MOVED 15495 SECOND
        MGET b f                             => -CROSSSLOT Keys in request don't hash to the same slot
        SPUBLISH a x                         => -MOVED 15495 SECOND
        MULTI                                => OK
        SET b 1                              => QUEUED
        SET f 1                              => QUEUED
        EXEC                                 => -CROSSSLOT Keys in request don't hash to the same slot
        MULTI                                => OK
        SET a 1                              => -MOVED 15495 SECOND
        EXEC                                 => -EXECABORT Transaction discarded because of previous errors.
        DBSIZE                               => 0
        EVAL "return 1" 1 a                  => -MOVED 15495 SECOND
        EVAL "return redis.call('get', 'a')" 0 => -ERR Script attempted to access a non local key in a cluster node ...
        EVAL "return redis.call('mget', 'b', 'f')" 0 => -ERR Command 'mget' in script attempted to access keys that don't ...
        EVAL "return redis.call('incr', 'f')" 1 b => 1
        EVAL "#!lua\nreturn redis.call('incr', 'f')" 1 b => -ERR Script attempted to access keys that do not hash to the same slot ...
        EVAL "#!lua flags=allow-cross-slot-keys\nreturn redis.call('incr', 'f')" 1 b => 2
        EVAL "#!lua flags=no-cluster\nreturn 1" 0 => -ERR Can not run script on cluster, 'no-cluster' flag is set.
        "##
        .replace("SECOND", &second.address()),
    );
}

#[test]
fn a_moving_slot_is_served_where_its_keys_are() {
    let [mut source, mut target] = form([either(); 2], 2);
    let (mut waiter, mut subscriber) = (source.server.connect(), source.server.connect());
    source.ok("MSET {b}1 1 {b}2 2");
    waiter.send(&["BLPOP", "{b}list", "0"]);
    subscriber.run("SSUBSCRIBE {b}news");
    source.await_info("blocked_clients", "1");
    target.ok(&format!("CLUSTER SETSLOT 3300 IMPORTING {}", source.id));
    source.ok(&format!("CLUSTER SETSLOT 3300 MIGRATING {}", target.id));
    let (port, to, from) = (target.server.port().to_string(), target.address(), source.address());
    let fill =
        |text: &str| text.replace("PORT", &port).replace("TARGET", &to).replace("SOURCE", &from);
    source.play(&fill(
        r#"
        MIGRATE 127.0.0.1 PORT {b}1 0 30000  => OK
        GET {b}1                             => -ASK 3300 TARGET
        SET {b}3 3                           => -ASK 3300 TARGET
        INCR {b}2                            => 3
        MGET {b}1 {b}2                       => -TRYAGAIN Multiple keys request during rehashing of slot
        SPUBLISH {b}other x                  => 0
        MULTI                                => OK
        GET {b}2                             => QUEUED
        m: MIGRATE 127.0.0.1 PORT "" 0 30000 KEYS {b}1 {b}2 => OK
        EXEC                                 => -ASK 3300 TARGET
        EXEC                                 => -ERR EXEC without MULTI
        "#,
    ));
    target.play(&fill(
        r#"
        GET {b}1                             => -MOVED 3300 SOURCE
        ASKING                               => OK
        MGET {b}1 {b}2                       => ["1", "3"]
        GET {b}1                             => -MOVED 3300 SOURCE
        ASKING                               => OK
        MGET {b}1 {b}3                       => -TRYAGAIN Multiple keys request during rehashing of slot
        ASKING                               => OK
        MULTI                                => OK
        INCR {b}1                            => QUEUED
        EVAL "return redis.call('incr', KEYS[1])" 1 {b}2 => QUEUED
        EXEC                                 => [2, 4]
        GET {b}1                             => -MOVED 3300 SOURCE
        "#,
    ));
    let handover = format!("CLUSTER SETSLOT 3300 NODE {}", target.id);
    target.ok(&handover);
    source.ok(&handover);
    let moved = crate::support::Value::Error(format!("MOVED 3300 {to}").into());
    assert_eq!((waiter.read(), source.run("GET {b}1")), (moved.clone(), moved));
    assert_eq!(subscriber.read().items()[0].text(), "sunsubscribe");
    assert_eq!(subscriber.run("ECHO free").text(), "free");
    assert_eq!(target.run("GET {b}1").text(), "2");
}

#[test]
fn a_consumer_that_waits_on_a_stream_is_sent_after_it() {
    let [mut source, mut target] = form([either(); 2], 2);
    let mut consumer = source.server.connect();
    source.ok("XGROUP CREATE b group $ MKSTREAM");
    consumer.send(&["XREADGROUP", "GROUP", "group", "one", "BLOCK", "0", "STREAMS", "b", ">"]);
    source.await_info("blocked_clients", "1");
    target.ok(&format!("CLUSTER SETSLOT 3300 IMPORTING {}", source.id));
    source.ok(&format!("CLUSTER SETSLOT 3300 MIGRATING {}", target.id));
    source.ok(&format!("MIGRATE 127.0.0.1 {} b 0 30000", target.server.port()));
    let ask = format!("ASK 3300 {}", target.address());
    assert_eq!(consumer.read(), crate::support::Value::Error(ask.into()));
}

#[test]
fn slot_statistics_show_where_the_load_is() {
    let [node] = form([either()], 1);
    node.play(
        r#"
        CONFIG SET cluster-slot-stats-enabled net        => OK
        MSET {a}1 1 {a}2 2                               => OK
        SET b 1                                          => OK
        CLUSTER SLOT-STATS ORDERBY key-count LIMIT 2     => [[15495, ["key-count", 2, ...]], [3300, *]]
        CLUSTER SLOT-STATS SLOTSRANGE 3300 3300          => [[3300, ["key-count", 1, "network-bytes-in", 27, "network-bytes-out", 5]]]
        CLUSTER SLOT-STATS ORDERBY key-count LIMIT 1 ASC => [[0, *]]
        CLUSTER SLOT-STATS ORDERBY cpu-usec              => -ERR Unrecognized sort metric for ORDERBY.
        CLUSTER SLOT-STATS ORDERBY key-count ASC DESC    => -ERR Multiple filters of the same type are disallowed.
        CLUSTER SLOT-STATS SLOTSRANGE 5 2                => -ERR Start slot number 5 is greater than end slot number 2
        "#,
    );
}

#[test]
fn hot_keys_can_be_sought_in_some_slots() {
    let mut node = Node::start(either());
    node.ok("CLUSTER ADDSLOTSRANGE 0 9999");
    node.ok("CONFIG SET cluster-require-full-coverage no");
    node.await_state("ok");
    node.play(
        r#"
        HOTKEYS START METRICS 1 NET SLOTS 2 1         => -ERR not enough slot numbers provided
        HOTKEYS START METRICS 1 NET SLOTS 2 1 1       => -ERR duplicate slot number
        HOTKEYS START METRICS 1 NET SLOTS 1 15495     => -ERR slot 15495 not handled by this node
        HOTKEYS START METRICS 1 NET SLOTS 3 3300 2 1  => OK
        GET b                                         => nil
        GET c                                         => nil
        HOTKEYS GET => [pairs{"selected-slots": [[1, 2], [3300]], "net-bytes-all-commands-selected-slots": 25, "net-bytes-all-commands-all-slots": 50, "by-net-bytes": ["b", 25], ...}]
        "#,
    );
}
