//! A sentinel's replies. The same dialogue runs on Redis, which shows that they are Redis's.

use super::process::{Kind, Sentinel};
use crate::support::{Pattern, Peer, Port};

const DIALOGUE: &str = r#"
    PING                                    => PONG
    PING a b                                => -ERR wrong number of arguments for 'ping' command
    GET k                                   => -ERR unknown command 'GET', with args beginning...
    HELLO                                   => ["server", "redis", "version", "8.8.0", "proto", 2, "id", *, "mode", "sentinel", "modules", []]
    HELLO 4                                 => -NOPROTO unsupported protocol version
    ROLE                                    => ["sentinel", []]
    SENTINEL                                => -ERR wrong number of arguments for 'sentinel' command
    SENTINEL nope                           => -ERR unknown subcommand 'nope'. Try SENTINEL HELP.
    SENTINEL MASTER                         => -ERR wrong number of arguments for 'sentinel|master' command
    SENTINEL MASTER m                       => -ERR No such master with that name
    SENTINEL GET-MASTER-ADDR-BY-NAME m      => nil-array
    SENTINEL MONITOR m 127.0.0.1 $PORT 0    => -ERR Quorum must be 1 or greater.
    SENTINEL MONITOR m 127.0.0.1 $PORT x    => -ERR Invalid quorum
    SENTINEL MONITOR m 127.0.0.1 x 1        => -ERR Invalid port
    SENTINEL MONITOR m 127.0.0.1 70000 1    => -ERR Invalid port number.
    SENTINEL MONITOR m localhost $PORT 1    => -ERR Invalid IP address or hostname specified
    SENTINEL MONITOR m 127.0.0.1 $PORT 2    => OK
    SENTINEL MONITOR m 127.0.0.1 $PORT 2    => -ERR Duplicate master name.
    SENTINEL SET m down-after-milliseconds 600000 failover-timeout 7 parallel-syncs 3 => OK
    SENTINEL MASTERS                        => [["name", "m", "ip", "127.0.0.1", "port", "$PORT", "runid", "", "flags", ~"master*", "link-pending-commands", *, "link-refcount", "1", "last-ping-sent", *, "last-ok-ping-reply", *, "last-ping-reply", *, "down-after-milliseconds", "600000", "info-refresh", "0", "role-reported", "master", "role-reported-time", *, "config-epoch", "0", "num-slaves", "0", "num-other-sentinels", "0", "quorum", "2", "failover-timeout", "7", "parallel-syncs", "3"]]
    SENTINEL GET-MASTER-ADDR-BY-NAME m      => ["127.0.0.1", "$PORT"]
    SENTINEL REPLICAS m                     => []
    SENTINEL INFO-CACHE m other             => ["m", [[0, nil]]]
    ROLE                                    => ["sentinel", ["m"]]
    INFO sentinel                           => ~"*sentinel_masters:1*master0:name=m,status=ok,address=127.0.0.1:$PORT,slaves=0,sentinels=1*"
    INFO                                    => ~"*redis_mode:sentinel*listener0:name=tcp*# Clients*# Stats*pubsub_channels:0*# CPU*# Sentinel*"
    SENTINEL CKQUORUM m                     => -NOQUORUM 1 usable Sentinels. Not enough available Sentinels to reach the specified quorum for this master
    SENTINEL SET m quorum 1                 => OK
    SENTINEL CKQUORUM m                     => +"OK 1 usable Sentinels. Quorum and failover authorization can be reached"
    SENTINEL SET m quorum 0                 => -ERR Invalid argument '0' for SENTINEL SET 'quorum'
    SENTINEL SET m nope 1                   => -ERR Unknown option or number of arguments for SENTINEL SET 'nope'
    SENTINEL SET m rename-command a ""      => -ERR Invalid argument '' for SENTINEL SET 'rename-command'
    SENTINEL SET m notification-script /x   => -ERR Reconfiguration of scripts path is denied...
    SENTINEL FAILOVER m                     => -NOGOODSLAVE No suitable replica to promote
    SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 $PORT 0 *    => [0, "*", 0]
    SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 1 5 $A       => [0, "*", 0]
    SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 $PORT 5 $A   => [0, "$A", 5]
    SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 $PORT 5 $B   => [0, "$A", 5]
    SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 $PORT 6 $B   => [0, "$B", 6]
    PUBLISH other x                         => -ERR Only HELLO messages are accepted by Sentinel instances.
    PUBLISH __sentinel__:hello "127.0.0.1,$PORT,$A,6,m,127.0.0.1,$PORT,4" => 1
    SENTINEL SENTINELS m                    => [["name", "$A", "ip", "127.0.0.1", "port", "$PORT", "runid", "$A", "flags", ~"sentinel*", "link-pending-commands", *, "link-refcount", "1", "last-ping-sent", *, "last-ok-ping-reply", *, "last-ping-reply", *, "down-after-milliseconds", "600000", "last-hello-message", *, "voted-leader", "?", "voted-leader-epoch", "0"]]
    SENTINEL MASTER m                       => pairs{"config-epoch": "4", "num-other-sentinels": "1", ...}
    SENTINEL RESET ?                        => 1
    SENTINEL SENTINELS m                    => []
    SENTINEL CONFIG SET announce-port 5 loglevel WARNING   => OK
    SENTINEL CONFIG GET *                   => ["resolve-hostnames", "no", "announce-hostnames", "no", "announce-ip", "", "announce-port", "5", "sentinel-user", "", "sentinel-pass", "", "loglevel", "warning"]
    SENTINEL CONFIG SET nope 1              => -ERR Invalid argument 'nope' to SENTINEL CONFIG SET
    SENTINEL CONFIG SET deny-scripts-reconfig no           => -ERR Invalid argument 'deny-scripts-reconfig' to SENTINEL CONFIG SET
    SENTINEL CONFIG SET announce-port x     => -ERR Invalid value 'x' to SENTINEL CONFIG SET 'announce-port'
    SENTINEL CONFIG SET loglevel debug loglevel debug      => -ERR Duplicate argument 'loglevel' to SENTINEL CONFIG SET
    SENTINEL CONFIG SET loglevel debug announce-ip         => -ERR Missing argument 'announce-ip' value
    SENTINEL DEBUG                          => pairs{"INFO-PERIOD": "500", "ELECTION-TIMEOUT": "10000", ...}
    SENTINEL DEBUG info-period x            => -ERR Invalid argument 'x' for SENTINEL DEBUG 'info-period'
    SENTINEL SIMULATE-FAILURE help          => ["crash-after-election", "crash-after-promotion"]
    SENTINEL PENDING-SCRIPTS                => []
    SENTINEL FLUSHCONFIG                    => OK
    COMMAND INFO sentinel|master nope       => [["sentinel|master", 3, [+"admin"], 0, 0, 0, [+"@admin", +"@slow", +"@dangerous"], [], [], []], nil]
    COMMAND LIST FILTERBY ACLCAT pubsub     => unordered["subscribe", "unsubscribe", "psubscribe", "punsubscribe", "publish"]
    CLIENT SETNAME "a b"                    => -ERR Client names cannot contain spaces, newlines or special characters.
    CLIENT SETNAME ops                      => OK
    CLIENT SETINFO lib-name py              => OK
    CLIENT INFO                             => ~"id=* name=ops *flags=N *cmd=client|info user=default *resp=2 lib-name=py *"
    CLIENT KILL 127.0.0.1:1                 => -ERR No such client
    CLIENT KILL TYPE pubsub                 => 0
    SHUTDOWN nope                           => -ERR syntax error
    SUBSCRIBE +sdown                        => ["subscribe", "+sdown", 1]
    PING                                    => ["pong", ""]
    ROLE                                    => -ERR Can't execute 'role': only...
    UNSUBSCRIBE                             => ["unsubscribe", "+sdown", 0]
    PUNSUBSCRIBE                            => ["punsubscribe", nil, 0]
    AUTH x                                  => -ERR AUTH <password> called without any password...
    ACL SETUSER app on nope                 => -ERR Error in ACL SETUSER modifier 'nope': Syntax error
    ACL SETUSER app on >pw &+switch* +sentinel|myid +subscribe => OK
    ACL LIST                                => ["user app on sanitize-payload #30c952fab122c3f9759f02a6d95c3758b246b4fee239957b2d4fee46e26170c4 resetchannels &+switch* -@all +sentinel|myid +subscribe", "user default on nopass sanitize-payload ~* &* +@all"]
    AUTH app wrong                          => -WRONGPASS invalid username-password pair or user is disabled.
    AUTH app pw                             => OK
    SENTINEL MYID                           => *
    SENTINEL REMOVE m                       => -NOPERM User app has no permissions to run the 'sentinel|remove' command
    SUBSCRIBE +sdown                        => -NOPERM No permissions to access a channel
    HELLO 3 AUTH default x                  => {"proto": 3, "mode": "sentinel", ...}
    ACL LOG 1                               => [{"reason": "channel", "object": "+sdown", "username": "app", ...}]
    ACL SETUSER app (+subscribe &+sdown)    => OK
    ACL DRYRUN app SUBSCRIBE +sdown         => OK
    ACL DELUSER app nobody                  => 1
    SENTINEL MASTER m                       => {"name": "m", "quorum": "1", ...}
    SENTINEL CONFIG GET announce-p*         => {"announce-port": "5"}
    PSUBSCRIBE -mon*                        => push["psubscribe", "-mon*", 1]
    PING                                    => PONG
    SENTINEL GET-MASTER-ADDR-BY-NAME other  => null
    SENTINEL REMOVE m                       => OK
                                            => push["pmessage", "-mon*", "-monitor", "master m 127.0.0.1 $PORT"]
    ROLE                                    => ["sentinel", []]
"#;

fn converse(kind: Kind) {
    let (sentinel, dead) = (Sentinel::start(kind, ""), Port::reserve());
    let dialogue = DIALOGUE.replace("$PORT", &dead.number().to_string());
    let dialogue = dialogue.replace("$A", &"a".repeat(40)).replace("$B", &"b".repeat(40));
    let mut client = sentinel.connect();
    for line in dialogue.trim().lines() {
        let (command, expected) = line.split_once("=>").unwrap();
        let reply =
            if command.trim().is_empty() { client.read() } else { client.run(command.trim()) };
        assert!(Pattern::parse(expected.trim()).matches(&reply), "{line}\ngave {reply:?}");
    }
}

#[test]
fn slotwise_answers_as_a_sentinel() {
    converse(Kind::Slotwise);
}

#[test]
#[ignore = "needs Redis"]
fn redis_gives_the_same_answers() {
    converse(Kind::Stock(Peer::Redis));
}
