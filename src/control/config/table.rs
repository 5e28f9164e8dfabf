//! Every directive of Redis 8.8, and those of Valkey 9.1 and slotwise.
//!
//! To build one, give it a field in `Config`, and change its row from `Stored` to `field!` and its
//! status to `Built`.

use super::Change::{FileOnly, Immutable, Protected, Restart};
use super::Feature::*;
use super::Status::{self, Awaits, Built, Ignored, Refused, Unmet};
use super::Syntax::{Flag, Integer, List, Memory, OneOf, Text, Word};
use super::choices::Choice;
use super::directive::Storage::{self, Stored};
use super::directive::row;
use super::field::{Field, number};
use super::{
    Access, AppendFsync, ChannelDefault, ClientCertificates, Directive, DisklessLoad, EndpointType,
    HugePages, IoBackend, LogLevel, MaxmemoryPolicy, OomScoreAdjustment, PinCores,
    PropagationErrors, Supervisor, Syntax, SyslogFacility, UserField, checks, cluster, key_groups,
};

/// The largest values of C's `int` and `long`, which Redis's bounds and errors use.
const INT: i64 = i32::MAX as i64;
const LONG: i64 = i64::MAX;

const PORT: Syntax = Integer(0, 65_535);
const COUNT: Syntax = Integer(0, INT);
const LONG_COUNT: Syntax = Integer(0, LONG);
const SIZE: Syntax = Memory(0, LONG as u64);
const BUFFER_SIZE: Syntax = Memory(1 << 20, LONG as u64);
const TEXT: Syntax = Text("TEXT");
const PATH: Syntax = Text("PATH");
const SHUTDOWN: Syntax = Syntax::list("OPTION...", checks::shutdown_options);

const YES: Storage = Stored("yes");
const NO: Storage = Stored("no");
const ZERO: Storage = Stored("0");
const EMPTY: Storage = Stored("");

const SAME_ADDRESS: Status =
    Unmet("clients are given the address that other nodes use; see cluster-announce-hostname");

macro_rules! field {
    ($($name:ident).+) => {
        Storage::Field(
            |it| it.$($name).+.show(),
            |it, value| it.$($name).+.changed_to(value).map(|new| it.$($name).+ = new),
        )
    };
}

const OCTAL_SOCKET_MODE: Storage = Storage::Field(
    |config| format!("{:o}", config.unixsocketperm).into(),
    |config, value| {
        config.unixsocketperm = u32::from_str_radix(str::from_utf8(value).ok()?, 8).ok()?;
        Some(())
    },
);

const SHARDS_OR_AUTO: Storage = Storage::Field(
    |config| config.shards.map_or("auto".into(), |count| count.show()),
    |config, value| {
        config.shards = number(value);
        config.shards_chosen = config.shards.is_some();
        Some(())
    },
);

/// The directives, in the order of `--help` and the reference page.
#[rustfmt::skip]
pub static DIRECTIVES: &[Directive] = &[
    // Cores
    row("shards", Word("NUMBER|auto", checks::shards), SHARDS_OR_AUTO,
        Built("Shards, each with a thread: 1 to 256, or one per allowed CPU")).change(Restart),
    row("cpus", Word("LIST", checks::cpus), field!(cpus),
        Built("CPUs to pin the threads to, such as 0-3,8; empty for all allowed ones")).change(Restart),
    row("pin-cores", OneOf(PinCores::NAMES), field!(pin_cores),
        Built("Keep each shard's thread to one CPU; auto does unless a quota shares the CPUs or a filter forbids it")).change(Restart),
    row("server-cpulist", Text("LIST"), field!(cpu_lists.server),
        Built("CPUs that the whole process keeps to, such as 0-7:2")).alias("server_cpulist").change(Immutable),
    row("bio-cpulist", Text("LIST"), field!(cpu_lists.bio),
        Built("CPUs of the thread that syncs the append-only file")).alias("bio_cpulist").change(Immutable),
    row("aof-rewrite-cpulist", Text("LIST"), field!(cpu_lists.aof_rewrite),
        Built("CPUs of the thread that writes a new base of that file")).alias("aof_rewrite_cpulist").change(Immutable),
    row("bgsave-cpulist", Text("LIST"), field!(cpu_lists.bgsave),
        Built("CPUs of the threads that write a snapshot or send one to replicas")).alias("bgsave_cpulist").change(Immutable),
    row("huge-pages", OneOf(HugePages::NAMES), field!(huge_pages),
        Built("The pages that keys are kept in; where there are none, the next kind down")).change(Restart),
    row("io-backend", OneOf(IoBackend::NAMES), field!(io_backend),
        Built("How sockets are driven; auto is io_uring where the host allows it")).change(Restart),
    row("busy-poll-micros", Integer(0, 1_000_000), field!(busy_poll_micros),
        Built("Microseconds that a core with a CPU of its own polls its sockets before it sleeps")),
    row("keep-together", Syntax::list("PATTERN...", key_groups::patterns), field!(keep_together),
        Built("Starts of keys, such as bull:*:, that place a key as a hash tag would; may be repeated")).change(Restart),

    // Network
    row("port", PORT, field!(port),
        Built("TCP port; 0 turns TCP off")),
    row("bind", Syntax::list("ADDRESS...", checks::bind), field!(bind),
        Built("Up to 16 addresses to listen on; one that starts with - may be unavailable")).may_be_bare(),
    row("unixsocket", PATH, field!(unixsocket),
        Built("Unix socket to listen on")).change(Immutable),
    row("unixsocketperm", Word("OCTAL", checks::file_mode), OCTAL_SOCKET_MODE,
        Built("Mode of the Unix socket; 0 leaves it to the umask")).change(Immutable),
    row("tcp-backlog", COUNT, field!(tcp_backlog),
        Built("Connections that may wait to be accepted, for each core; net.core.somaxconn caps the total")).change(Immutable),
    row("tcp-keepalive", COUNT, field!(tcp_keepalive),
        Built("Seconds of silence before a peer is probed; 0 for never")),
    row("timeout", COUNT, field!(timeout),
        Built("Seconds after which an idle client is closed; 0 for never")),

    // Access
    row("protected-mode", Flag, field!(protected_mode),
        Built("Serve only local clients while the default user has no password")),
    row("requirepass", Text("PASSWORD"), field!(requirepass),
        Built("Password of the default user")),
    row("user", Syntax::list("NAME RULE...", checks::repeatable), EMPTY,
        Built("Declare a user; may be repeated")).change(FileOnly),
    row("aclfile", PATH, field!(aclfile),
        Built("File of users, instead of user lines")).change(Immutable),
    row("acllog-max-len", LONG_COUNT, field!(acllog_max_len),
        Built("Refusals that ACL LOG keeps")),
    row("acl-pubsub-default", OneOf(ChannelDefault::NAMES), field!(acl_pubsub_default),
        Built("The channels that a new user starts with")),
    row("rename-command", Syntax::list("OLD NEW", checks::rename_command), field!(rename_command),
        Built("Rename a command, or remove it with an empty new name; may be repeated")).change(FileOnly),
    row("enable-debug-command", OneOf(Access::NAMES), field!(enable_debug_command),
        Built("Who may run DEBUG")).change(Immutable),
    row("enable-module-command", OneOf(Access::NAMES), field!(enable_module_command),
        Built("Who may try MODULE LOAD and UNLOAD, which always fail")).change(Immutable),
    row("enable-protected-configs", OneOf(Access::NAMES), field!(enable_protected_configs),
        Built("Who may change dir and dbfilename with CONFIG SET")).change(Immutable),

    // Limits on clients
    row("maxclients", Integer(1, u32::MAX as i64), field!(maxclients),
        Built("Most connections at one time")),
    row("client-query-buffer-limit", BUFFER_SIZE, field!(client_query_buffer_limit),
        Built("Most unprocessed input that a client may have; one request stays under 3gb")),
    row("proto-max-bulk-len", BUFFER_SIZE, field!(proto_max_bulk_len),
        Built("Longest argument or string value")),
    row("client-output-buffer-limit",
        List { hint: "CLASS HARD SOFT SECONDS", per_line: 4, check: checks::output_limits },
        field!(client_output_buffer_limit),
        Built("Close a client with HARD bytes unsent, or SOFT for SECONDS; 0 for no limit")).may_be_bare(),

    // Process
    row("dir", Word("PATH", checks::dir), field!(dir),
        Built("Working directory, where relative paths start")).change(Protected),
    row("daemonize", Flag, field!(daemonize),
        Built("Run in the background")).change(Immutable),
    row("supervised", OneOf(Supervisor::NAMES), field!(supervised),
        Built("The service manager to tell when the server is ready")).change(Immutable),
    row("pidfile", PATH, field!(pidfile),
        Built("File that holds the process ID while the server runs")).change(Immutable),
    row("logfile", PATH, field!(logfile),
        Built("File to log to; empty for standard output")).change(Immutable),
    row("loglevel", OneOf(LogLevel::NAMES), field!(loglevel),
        Built("Least important kind of message to log")),

    // Keyspace
    row("databases", Integer(1, 65_536), field!(databases),
        Built("Number of databases, up to 65536")).change(Immutable),
    row("hz", Word("NUMBER", checks::hz), field!(hz),
        Built("Times per second that expired keys are looked for, from 1 to 500")),
    row("active-expire-effort", Integer(1, 10), field!(active_expire_effort),
        Built("How much work each such search may do, from 1 to 10")),
    row("maxmemory-policy", OneOf(MaxmemoryPolicy::NAMES), field!(maxmemory_policy),
        Built("Which keys are evicted at maxmemory")),
    row("lfu-log-factor", COUNT, field!(lfu_log_factor),
        Built("How slowly a key's use count grows")),
    row("lfu-decay-time", COUNT, field!(lfu_decay_time),
        Built("Idle minutes that take one off a key's use count; 0 for never")),

    row("maxmemory", Memory(0, u64::MAX), field!(maxmemory),
        Built("The bytes past which keys are evicted, or commands that could grow are refused; 0 for no limit")),
    row("maxmemory-clients", Word("BYTES|PERCENT%", checks::client_memory), field!(maxmemory_clients),
        Built("What all connections may hold before the largest are closed; 0 for no limit")),
    row("maxmemory-samples", Integer(1, 64), field!(maxmemory_samples),
        Built("How many keys are drawn, at least, for each one evicted")),
    row("maxmemory-eviction-tenacity", Integer(0, 100), field!(maxmemory_eviction_tenacity),
        Built("How long a step of eviction may be; 100 for as long as it takes")),
    row("lazyfree-lazy-user-flush", Flag, field!(lazyfree_lazy_user_flush),
        Built("Whether a flush without SYNC or ASYNC replies before its keys are freed")),

    row("hash-max-listpack-entries", LONG_COUNT, field!(hash_max_listpack_entries),
        Built("The most fields of a packed hash")).alias("hash-max-ziplist-entries"),
    row("hash-max-listpack-value", SIZE, field!(hash_max_listpack_value),
        Built("The longest field or value of a packed hash")).alias("hash-max-ziplist-value"),
    row("list-max-listpack-size", Integer(-INT - 1, INT), field!(list_max_listpack_size), Built("Most elements of a packed list or of a chunk; -1 to -5 mean 4 to 64 KB")).alias("list-max-ziplist-size"),
    row("list-compress-depth", COUNT, field!(list_compress_depth), Built("Chunks at each end of a large list that stay plain while the rest are compressed; 0 compresses none")),
    row("set-max-intset-entries", LONG_COUNT, field!(set_max_intset_entries),
        Built("The most members of a set that is stored as integers")),
    row("set-max-listpack-entries", LONG_COUNT, field!(set_max_listpack_entries),
        Built("The most members of a packed set")),
    row("set-max-listpack-value", LONG_COUNT, field!(set_max_listpack_value),
        Built("The longest member of a packed set")),
    row("zset-max-listpack-entries", LONG_COUNT, field!(zset_max_listpack_entries),
        Built("Most members of a packed sorted set")).alias("zset-max-ziplist-entries"),
    row("zset-max-listpack-value", SIZE, field!(zset_max_listpack_value),
        Built("Longest member of a packed sorted set")).alias("zset-max-ziplist-value"),
    row("hll-sparse-max-bytes", SIZE, field!(hll_sparse_max_bytes),
        Built("Largest sparse HyperLogLog")),

    row("stream-node-max-entries", LONG_COUNT, field!(stream_node_max_entries), Built("Most entries in a node of a stream; 0 for no limit")),
    row("stream-node-max-bytes", SIZE, field!(stream_node_max_bytes), Built("Most bytes in a node of a stream; 0 for 1 MB")),
    row("stream-idmp-duration", Integer(1, 86_400), field!(stream_idmp_duration), Built("Seconds for which a new stream remembers an idempotent XADD")),
    row("stream-idmp-maxsize", Integer(1, 10_000), field!(stream_idmp_maxsize), Built("Idempotent XADDs that a new stream remembers of each producer")),

    row("array-slice-size", Integer(256, 65_536), Stored("4096"), Awaits(Arrays)),
    row("array-sparse-kmax", Integer(0, 256), Stored("10"), Awaits(Arrays)),
    row("array-sparse-kmin", Integer(0, 256), Stored("5"), Awaits(Arrays)),

    row("bf-error-rate", Word("RATE", checks::error_rate), field!(bf_error_rate),
        Built("The error rate of a Bloom filter that BF.ADD makes")),
    row("bf-initial-size", Integer(1, 1 << 30), field!(bf_initial_size),
        Built("The capacity of a Bloom filter that BF.ADD makes")),
    row("bf-expansion-factor", Integer(0, 32_768), field!(bf_expansion_factor),
        Built("How many times larger a Bloom filter's next layer is; 0 for no scaling")),
    row("cf-bucket-size", Integer(1, 255), Stored("2"), Awaits(CuckooFilters)),
    row("cf-initial-size", Integer(4, 1 << 30), Stored("1024"), Awaits(CuckooFilters)),
    row("cf-max-iterations", Integer(1, 65_535), Stored("20"), Awaits(CuckooFilters)),
    row("cf-expansion-factor", Integer(0, 32_768), Stored("1"), Awaits(CuckooFilters)),
    row("cf-max-expansions", Integer(1, 65_536), Stored("32"), Awaits(CuckooFilters)),

    row("notify-keyspace-events", Word("CLASSES", checks::keyspace_events), field!(notify_keyspace_events),
        Built("Classes of keyspace notification to publish")),
    row("tracking-table-max-keys", LONG_COUNT, field!(tracking_table_max_keys),
        Built("Most keys that client-side caching remembers; 0 is no limit")),
    row("busy-reply-threshold", LONG_COUNT, field!(busy_reply_threshold),
        Built("Milliseconds after which a running script makes other commands fail with BUSY")).alias("lua-time-limit"),
    row("lua-enable-deprecated-api", Flag, NO, Ignored).in_valkey("lua-enable-insecure-api").change(Immutable).hidden(),
    row("lazyexpire-nested-arbitrary-keys", Flag, YES, Ignored).hidden(),

    row("save", List { hint: "SECONDS CHANGES...", per_line: 2, check: checks::save_points }, field!(save),
        Built("Save a snapshot after SECONDS if there have been CHANGES; empty for never")).may_be_bare(),
    row("shutdown-on-sigint", SHUTDOWN, field!(shutdown_on_sigint),
        Built("The options of the SHUTDOWN that SIGINT stands for")),
    row("shutdown-on-sigterm", SHUTDOWN, field!(shutdown_on_sigterm),
        Built("The options of the SHUTDOWN that SIGTERM stands for")),
    row("dbfilename", Word("NAME", |name, _| checks::bare_name(name, "dbfilename", "filename")), field!(dbfilename),
        Built("The snapshot file, in dir")).change(Protected),
    row("rdbchecksum", Flag, field!(rdbchecksum),
        Built("Write and verify a snapshot's checksum")).change(Immutable),
    row("rdbcompression", Flag, field!(rdbcompression),
        Built("Compress the strings in snapshots and payloads")),
    row("rdb-save-incremental-fsync", Flag, field!(rdb_save_incremental_fsync),
        Built("Send a snapshot that goes through the page cache on to the disk every 4 MB")),
    row("stop-writes-on-bgsave-error", Flag, field!(stop_writes_on_bgsave_error),
        Built("Refuse writes while there are save points and the last background save has failed")),
    row("sanitize-dump-payload", OneOf(&["no", "yes", "clients"]), NO, Ignored),
    row("rdb-key-save-delay", Integer(-INT - 1, INT), field!(rdb_key_save_delay),
        Built("Microseconds that a snapshot takes for each key, for tests")).hidden(),
    row("key-load-delay", Integer(-INT - 1, INT), field!(key_load_delay),
        Built("Microseconds that loading takes for each key, for tests")).hidden(),
    row("loading-process-events-interval-bytes", Integer(1024, INT), Stored("524288"), Ignored).hidden(),

    row("appendonly", Flag, field!(appendonly),
        Built("Keep every write in the append-only file")),
    row("appendfsync", OneOf(AppendFsync::NAMES), field!(appendfsync),
        Built("When that file is synced; always is before any reply")),
    row("appendfilename", Word("NAME", |name, _| checks::bare_name(name, "appendfilename", "filename")), field!(appendfilename),
        Built("What the names of its parts start with")).change(Immutable),
    row("appenddirname", Word("NAME", |name, _| checks::bare_name(name, "appenddirname", "dirname")), field!(appenddirname),
        Built("The directory of its parts, in dir")).change(Immutable),
    row("no-appendfsync-on-rewrite", Flag, field!(no_appendfsync_on_rewrite),
        Built("Do not sync it while a snapshot is being written")),
    row("auto-aof-rewrite-percentage", COUNT, field!(auto_aof_rewrite_percentage),
        Built("Rewrite it once it has grown by this much; 0 for never")),
    row("auto-aof-rewrite-min-size", SIZE, field!(auto_aof_rewrite_min_size),
        Built("Do not rewrite it unasked below this size")),
    row("aof-load-truncated", Flag, field!(aof_load_truncated),
        Built("Cut off an unfinished last command or transaction at start-up, instead of stopping")),
    row("aof-load-corrupt-tail-max-size", LONG_COUNT, field!(aof_load_corrupt_tail_max_size),
        Built("Most bytes of a corrupt tail that start-up may cut off")),
    row("aof-use-rdb-preamble", Flag, field!(aof_use_rdb_preamble),
        Built("Write its base as a snapshot instead of commands")),
    row("aof-timestamp-enabled", Flag, field!(aof_timestamp_enabled),
        Built("Note the time in it once a second")),
    row("aof-rewrite-incremental-fsync", Flag, field!(aof_rewrite_incremental_fsync),
        Built("Send a base that goes through the page cache on to the disk every 4 MB")),
    row("aof-disable-auto-gc", Flag, field!(aof_disable_auto_gc),
        Built("Keep the files that a rewrite replaces, listed in the manifest as history")).hidden(),

    row("replicaof", Syntax::list("HOST PORT", checks::primary), field!(replicaof),
        Built("The primary that this server is a replica of")).alias("slaveof").change(Immutable),
    row("min-replicas-to-write", COUNT, field!(min_replicas_to_write),
        Built("Refuse writes with fewer replicas than this within min-replicas-max-lag")).alias("min-slaves-to-write"),
    row("min-replicas-max-lag", COUNT, field!(min_replicas_max_lag),
        Built("Seconds since its last acknowledgement for which a replica counts")).alias("min-slaves-max-lag"),
    row("masterauth", Text("PASSWORD"), field!(masterauth),
        Built("Password to give the primary")).in_valkey("primaryauth"),
    row("masteruser", TEXT, field!(masteruser),
        Built("User to give the primary")).in_valkey("primaryuser"),
    row("replica-announce-ip", TEXT, field!(replica_announce_ip),
        Built("Address that the primary is told this replica has")).alias("slave-announce-ip"),
    row("replica-announce-port", PORT, field!(replica_announce_port),
        Built("Port that the primary is told this replica has")).alias("slave-announce-port"),
    row("replica-announced", Flag, field!(replica_announced),
        Built("Whether sentinels list this replica")),
    row("replica-full-sync-buffer-limit", SIZE, ZERO, Ignored),
    row("replica-ignore-disk-write-errors", Flag, field!(replica_ignore_disk_write_errors),
        Built("As a replica, go on applying the stream while its own files cannot be written")),
    row("replica-ignore-maxmemory", Flag, field!(replica_ignore_maxmemory),
        Built("As a replica, leave eviction to the primary")).alias("slave-ignore-maxmemory"),
    row("replica-lazy-flush", Flag, NO, Ignored).alias("slave-lazy-flush"),
    row("replica-priority", COUNT, field!(replica_priority),
        Built("Sentinels promote the replica with the lowest; 0 for never")).alias("slave-priority"),
    row("replica-read-only", Flag, field!(replica_read_only),
        Built("As a replica, refuse writes")).alias("slave-read-only"),
    row("replica-serve-stale-data", Flag, field!(replica_serve_stale_data),
        Built("As a replica, answer while the link is down")).alias("slave-serve-stale-data"),
    row("repl-backlog-size", Memory(1, LONG as u64), field!(repl_backlog_size),
        Built("Bytes of the stream kept for replicas that reconnect")),
    row("repl-backlog-ttl", LONG_COUNT, field!(repl_backlog_ttl),
        Built("Seconds without replicas after which the backlog is freed; 0 for never")),
    row("repl-disable-tcp-nodelay", Flag, field!(repl_disable_tcp_nodelay),
        Built("Let the kernel gather the stream into fewer packets, for replicas that connect from now on")),
    row("repl-diskless-load", OneOf(DisklessLoad::NAMES), field!(repl_diskless_load),
        Built("When the primary's snapshot is received into memory instead of a file")),
    row("repl-diskless-sync", Flag, field!(repl_diskless_sync),
        Built("Send replicas a snapshot without saving it")),
    row("repl-diskless-sync-delay", COUNT, field!(repl_diskless_sync_delay),
        Built("Seconds that such a transfer waits for more replicas")),
    row("repl-diskless-sync-max-replicas", COUNT, field!(repl_diskless_sync_max_replicas),
        Built("Replicas with which it starts at once; 0 for no such number")),
    row("repl-ping-replica-period", Integer(1, INT), field!(repl_ping_replica_period),
        Built("Seconds between the pings that replicas are sent")).alias("repl-ping-slave-period"),
    row("repl-rdb-channel", Flag, YES, Ignored).hidden(),
    row("repl-timeout", Integer(1, INT), field!(repl_timeout),
        Built("Seconds of silence after which either side closes a link")),
    row("rdb-del-sync-files", Flag, field!(rdb_del_sync_files),
        Built("Without persistence, delete snapshots that only a full sync needed")),
    row("propagation-error-behavior", OneOf(PropagationErrors::NAMES), field!(propagation_error_behavior),
        Built("Whether the server exits when a command of its primary or its append-only file fails")),
    row("shutdown-timeout", COUNT, field!(shutdown_timeout),
        Built("Seconds that a shutdown waits for replicas to catch up")),
    row("bind-source-addr", TEXT, field!(bind_source_addr),
        Built("Address that connections to other servers come from")),

    row("sentinel", Syntax::list("OPTION...", checks::repeatable), EMPTY, Refused(Sentinel)).change(FileOnly),

    row("cluster-enabled", Flag, field!(cluster_enabled),
        Built("Be a node of a Redis Cluster")).change(Immutable),
    row("cluster-config-file", PATH, field!(cluster_config_file),
        Built("Where the node keeps what it knows of the cluster")).change(Immutable),
    row("cluster-port", PORT, field!(cluster_port),
        Built("Port of the cluster bus; 0 for port + 10000")).change(Immutable),
    row("cluster-allow-pubsubshard-when-down", Flag, field!(cluster_allow_pubsubshard_when_down),
        Built("Serve shard channels while the cluster is down")),
    row("cluster-allow-reads-when-down", Flag, field!(cluster_allow_reads_when_down),
        Built("Serve reads while the cluster is down")),
    row("cluster-allow-replica-migration", Flag, field!(cluster_allow_replica_migration),
        Built("Move to a primary that has no replica, or that took the last slot of this one")),
    row("cluster-announce-bus-port", PORT, field!(cluster_announce_bus_port),
        Built("Bus port that other nodes are told")),
    row("cluster-announce-hostname", Word("NAME", cluster::hostname), field!(cluster_announce_hostname),
        Built("Host name that clients can be given for this node")),
    row("cluster-announce-human-nodename", Word("NAME", cluster::node_name), field!(cluster_announce_human_nodename),
        Built("A name for this node that people can read")),
    row("cluster-announce-ip", Word("HOST", cluster::announced_host), field!(cluster_announce_ip),
        Built("IP address or host name that other nodes and clients are told")),
    row("cluster-announce-port", PORT, field!(cluster_announce_port),
        Built("Port that other nodes are told")),
    row("cluster-announce-tls-port", PORT, field!(cluster_announce_tls_port),
        Built("TLS port that other nodes are told")),
    row("cluster-compatibility-sample-ratio", Integer(0, 100), ZERO, Ignored),
    row("cluster-link-sendbuf-limit", Memory(0, u64::MAX), field!(cluster_link_sendbuf_limit),
        Built("Unsent bytes past which a bus link is closed; 0 for no limit")),
    row("cluster-migration-barrier", COUNT, field!(cluster_migration_barrier),
        Built("Replicas that a primary keeps when one moves to another")),
    row("cluster-node-timeout", LONG_COUNT, field!(cluster_node_timeout),
        Built("Milliseconds of silence after which a node is taken to have failed")),
    row("cluster-ping-interval", LONG_COUNT, field!(cluster_ping_interval),
        Built("Milliseconds between pings of a node; 0 for half the node timeout")).hidden(),
    row("cluster-preferred-endpoint-type", OneOf(EndpointType::NAMES), field!(cluster_preferred_endpoint_type),
        Built("What clients are redirected to")),
    row("cluster-replica-no-failover", Flag, field!(cluster_replica_no_failover),
        Built("As a replica, never stand for election unasked")).alias("cluster-slave-no-failover"),
    row("cluster-replica-validity-factor", COUNT, field!(cluster_replica_validity_factor),
        Built("Node timeouts without its primary after which a replica no longer stands; 0 for no limit")).alias("cluster-slave-validity-factor"),
    row("cluster-require-full-coverage", Flag, field!(cluster_require_full_coverage),
        Built("Serve nothing while any slot has no working owner")),
    row("cluster-slot-migration-handoff-max-lag-bytes", SIZE, Stored("1048576"), Ignored),
    row("cluster-slot-migration-max-archived-tasks", Integer(1, INT), Stored("32"), Ignored).hidden(),
    row("cluster-slot-migration-sync-buffer-drain-timeout", LONG_COUNT, Stored("60000"), Ignored).hidden(),
    row("cluster-slot-migration-write-pause-timeout", LONG_COUNT, Stored("10000"), Ignored),
    row("cluster-slot-stats-enabled", Syntax::list("KIND...", checks::slot_statistics), field!(cluster_slot_stats_enabled),
        Built("Count CPU time and bytes by slot: yes, no, or some of cpu and net")),

    row("tls-port", PORT, field!(tls_port),
        Built("TCP port for TLS; 0 for none")),
    row("tls-cert-file", PATH, field!(tls.cert_file),
        Built("This server's certificate, then any intermediate ones")),
    row("tls-key-file", PATH, field!(tls.key_file),
        Built("Its private key")),
    row("tls-key-file-pass", Text("PASSWORD"), field!(tls.key_file_pass),
        Built("Password of that key")),
    row("tls-client-cert-file", PATH, field!(tls.client_cert_file),
        Built("Another certificate, to show to other servers")),
    row("tls-client-key-file", PATH, field!(tls.client_key_file),
        Built("Its private key")),
    row("tls-client-key-file-pass", Text("PASSWORD"), field!(tls.client_key_file_pass),
        Built("Password of that key")),
    row("tls-ca-cert-file", PATH, field!(tls.ca_cert_file),
        Built("The authorities that peers' certificates must come from")),
    row("tls-ca-cert-dir", PATH, field!(tls.ca_cert_dir),
        Built("A directory of more of them, named by openssl rehash")),
    row("tls-auth-clients", OneOf(ClientCertificates::NAMES), field!(tls.auth_clients),
        Built("Whether clients must show a certificate")),
    row("tls-auth-clients-user", OneOf(UserField::NAMES), field!(tls.auth_clients_user),
        Built("Log a client in as the user that its certificate names")),
    row("tls-replication", Flag, field!(tls.replication),
        Built("Use TLS to reach the primary, or in a sentinel every node")),
    row("tls-cluster", Flag, field!(tls.cluster),
        Built("Use TLS on the cluster bus and for MIGRATE")),
    row("tls-protocols", TEXT, field!(tls.protocols),
        Built("Some of TLSv1 TLSv1.1 TLSv1.2 TLSv1.3; empty for the last two")),
    row("tls-ciphers", TEXT, field!(tls.ciphers),
        Built("Ciphers for TLS 1.2, in OpenSSL's notation")),
    row("tls-ciphersuites", TEXT, field!(tls.ciphersuites),
        Built("Cipher suites for TLS 1.3, separated by colons")),
    row("tls-prefer-server-ciphers", Flag, field!(tls.prefer_server_ciphers),
        Built("Choose a cipher in this server's order instead of the client's")),
    row("tls-session-caching", Flag, field!(tls.session_caching),
        Built("Let clients resume a session without a full handshake")),
    row("tls-session-cache-timeout", COUNT, field!(tls.session_cache_timeout),
        Built("Seconds for which they may; 0 for two hours")),
    row("tls-session-cache-size", COUNT, field!(tls.session_cache_size),
        Built("Sessions kept for clients that take no tickets; 0 for no limit")),
    row("tls-dh-params-file", PATH, field!(tls.dh_params_file),
        Built("Parameters for the DHE ciphers of TLS 1.2")),
    row("max-new-tls-connections-per-cycle", Integer(1, 1000), field!(max_new_tls_connections_per_cycle),
        Built("Handshakes that a core starts between two rounds of commands")),

    row("slowlog-log-slower-than", Integer(-1, LONG), field!(slowlog_log_slower_than),
        Built("Microseconds from which a command enters the slow log; -1 is never")).in_valkey("commandlog-execution-slower-than"),
    row("slowlog-max-len", LONG_COUNT, field!(slowlog_max_len),
        Built("Entries that the slow log keeps")).in_valkey("commandlog-slow-execution-max-len"),
    row("slowlog-entry-max-argc", Integer(2, INT), field!(slowlog_entry_max_argc),
        Built("Arguments that a slow log entry keeps")),
    row("slowlog-entry-max-string-len", Integer(1, LONG), field!(slowlog_entry_max_string_len),
        Built("Bytes of each argument that a slow log entry keeps")),
    row("latency-monitor-threshold", LONG_COUNT, field!(latency_monitor_threshold),
        Built("Milliseconds from which an event enters LATENCY HISTORY; 0 is never")),
    row("latency-tracking", Flag, field!(latency_tracking),
        Built("Keep histograms of the time that commands run and wait")),
    row("latency-tracking-info-percentiles", Syntax::list("PERCENTILE...", checks::percentiles), field!(latency_tracking_info_percentiles),
        Built("The percentiles in INFO latencystats")).may_be_bare(),
    row("metrics-port", PORT, field!(metrics_port),
        Built("HTTP port for /metrics and /health, on the bind addresses; 0 is off")).change(Restart),

    row("loadmodule", Syntax::list("PATH ARGUMENT...", checks::repeatable), EMPTY,
        Built("Accepted for a module that is built in, whose file is not read; any other stops start-up")).change(FileOnly),
    row("vset-force-single-threaded-execution", Flag, NO, Awaits(VectorSets)),

    // Redis's threads and event loop
    row("io-threads", Integer(1, 256), Stored("1"), Ignored).change(Immutable),
    row("dynamic-hz", Flag, YES, Ignored),
    row("lookahead", Integer(1, INT), Stored("16"), Ignored),
    row("prefetch-batch-max-size", Integer(0, 128), Stored("16"), Ignored).hidden(),
    row("max-new-connections-per-cycle", Integer(1, 1000), Stored("10"), Ignored),

    // Redis's memory management
    row("activerehashing", Flag, YES, Ignored),
    row("activedefrag", Flag, NO, Ignored),
    row("active-defrag-cycle-max", Integer(1, 99), Stored("25"), Ignored),
    row("active-defrag-cycle-min", Integer(1, 99), Stored("1"), Ignored),
    row("active-defrag-ignore-bytes", Memory(1, LONG as u64), Stored("104857600"), Ignored),
    row("active-defrag-max-scan-fields", Integer(1, LONG), Stored("1000"), Ignored),
    row("active-defrag-threshold-lower", Integer(0, 1000), Stored("10"), Ignored),
    row("active-defrag-threshold-upper", Integer(0, 1000), Stored("100"), Ignored),
    row("jemalloc-bg-thread", Flag, YES, Ignored),
    row("disable-thp", Flag, YES, Ignored).change(Immutable),
    row("key-memory-histograms", Flag, NO, Ignored),
    row("lazyfree-lazy-eviction", Flag, NO, Ignored),
    row("lazyfree-lazy-expire", Flag, NO, Ignored),
    row("lazyfree-lazy-server-del", Flag, NO, Ignored),
    row("lazyfree-lazy-user-del", Flag, NO, Ignored),

    // The process and its host
    row("syslog-enabled", Flag, field!(process.syslog_enabled),
        Built("Send the log to the system log too")).change(Immutable),
    row("syslog-ident", TEXT, field!(process.syslog_ident),
        Built("The program's name there")).change(Immutable),
    row("syslog-facility", OneOf(SyslogFacility::NAMES), field!(process.syslog_facility),
        Built("Its facility there")).change(Immutable),
    row("hide-user-data-from-log", Flag, field!(process.hide_user_data_from_log),
        Built("Keep keys, values, arguments and the names of users out of the log")),
    row("crash-log-enabled", Flag, field!(process.crash_log_enabled),
        Built("Log the stack of a thread that panics or gets a fatal signal")),
    row("use-exit-on-panic", Flag, field!(process.use_exit_on_panic),
        Built("After a panic, exit with 1 instead of aborting")).hidden(),
    row("watchdog-period", COUNT, field!(process.watchdog_period),
        Built("Milliseconds in one turn after which a core's stack is logged; 0 for never")).hidden(),
    row("set-proc-title", Flag, field!(process.set_proc_title),
        Built("Show a title in the process list in place of the arguments")).change(Immutable),
    row("proc-title-template", TEXT, field!(process.proc_title_template),
        Built("That title")),
    row("oom-score-adj", OneOf(OomScoreAdjustment::NAMES), field!(process.oom_score_adj),
        Built("Tell the kernel how readily to end this process when memory runs out")),
    row("oom-score-adj-values", Syntax::list("PRIMARY REPLICA CHILD", checks::oom_scores), field!(process.oom_score_adj_values),
        Built("The score in each role; there are no children")),
    row("socket-mark-id", Integer(0, u32::MAX as i64), field!(process.socket_mark_id),
        Built("The mark of TCP listeners and their connections; 0 for none")).change(Immutable),
    row("locale-collate", TEXT, field!(process.locale_collate),
        Built("The locale by which SORT and Lua order text; empty for the environment's")),
    row("always-show-logo", Flag, NO, Ignored).change(Immutable),
    row("ignore-warnings", TEXT, EMPTY, Ignored),
    row("crash-memcheck-enabled", Flag, YES, Ignored),

    // Valkey's own. They are hidden, so that `CONFIG GET *` stays Redis's.
    row("unixsocketgroup", Text("GROUP"), field!(unixsocketgroup),
        Built("Valkey's: the group of the Unix socket")).change(Immutable).hidden(),
    row("cluster-blacklist-ttl", LONG_COUNT, field!(cluster_blacklist_ttl),
        Built("Valkey's: seconds for which a node that CLUSTER FORGET has removed is not taken back")).hidden(),
    row("cluster-manual-failover-timeout", Integer(1, INT), field!(cluster_manual_failover_timeout),
        Built("Valkey's: milliseconds after which CLUSTER FAILOVER is given up")).hidden(),
    row("cluster-databases", Integer(1, INT), Stored("1"), Refused(ClusterDatabases)).change(Immutable).hidden(),
    row("import-mode", Flag, NO, Refused(ImportMode)).hidden(),
    row("cluster-announce-client-ipv4", TEXT, EMPTY, SAME_ADDRESS).hidden(),
    row("cluster-announce-client-ipv6", TEXT, EMPTY, SAME_ADDRESS).hidden(),
    row("cluster-announce-client-port", PORT, ZERO, SAME_ADDRESS).hidden(),
    row("cluster-announce-client-tls-port", PORT, ZERO, SAME_ADDRESS).hidden(),
    row("tls-auto-reload-interval", COUNT, ZERO,
        Unmet("a renewed certificate is read only at CONFIG SET tls-cert-file, or at a restart")).hidden(),
    row("rdma-port", PORT, ZERO, Unmet("nothing listens for RDMA")).hidden(),
    row("hash-seed", TEXT, EMPTY, Unmet("a cursor of SCAN is of no use on another server")).change(Immutable).hidden(),
    row("log-format", OneOf(&["legacy", "logfmt", "json"]), Stored("legacy"), Unmet("the log has Redis's format")).hidden(),
    row("log-timestamp-format", OneOf(&["legacy", "iso8601", "milliseconds"]), Stored("legacy"),
        Unmet("the log has Redis's format")).hidden(),
    row("availability-zone", TEXT, EMPTY, Unmet("clients are not told of it")).hidden(),
    row("active-defrag-cycle-us", Integer(0, 100_000), Stored("500"), Ignored).hidden(),
    row("cluster-config-save-behavior", OneOf(&["sync", "best-effort"]), Stored("sync"), Ignored).hidden(),
    row("cluster-message-gossip-perc", Integer(1, 100), Stored("10"), Ignored).hidden(),
    row("cluster-slot-migration-log-max-len", LONG_COUNT, Stored("1000"), Ignored).hidden(),
    row("commandlog-large-reply-max-len", LONG_COUNT, Stored("128"), Ignored).hidden(),
    row("commandlog-large-request-max-len", LONG_COUNT, Stored("128"), Ignored).hidden(),
    row("commandlog-reply-larger-than", Integer(-1, LONG), Stored("1048576"), Ignored).hidden(),
    row("commandlog-request-larger-than", Integer(-1, LONG), Stored("1048576"), Ignored).hidden(),
    row("debug-context", TEXT, EMPTY, Ignored).hidden(),
    row("dual-channel-replication-enabled", Flag, NO, Ignored).hidden(),
    row("enable-debug-assert", Flag, NO, Ignored).change(Immutable).hidden(),
    row("events-per-io-thread", COUNT, Stored("2"), Ignored).hidden(),
    row("extended-redis-compatibility", Flag, NO, Ignored).hidden(),
    row("io-threads-always-active", Flag, NO, Ignored).hidden(),
    row("min-io-threads-avoid-copy-reply", COUNT, Stored("7"), Ignored).hidden(),
    row("min-string-size-avoid-copy-reply", COUNT, Stored("16384"), Ignored).hidden(),
    row("min-string-size-avoid-copy-reply-threaded", COUNT, Stored("65536"), Ignored).hidden(),
    row("mptcp", Flag, NO, Ignored).change(Immutable).hidden(),
    row("rdb-version-check", OneOf(&["strict", "relaxed"]), Stored("strict"), Ignored).hidden(),
    row("rdma-bind", Syntax::list("ADDRESS...", checks::bind), EMPTY, Ignored).hidden(),
    row("rdma-completion-vector", Integer(-1, 1024), Stored("-1"), Ignored).change(Immutable).hidden(),
    row("rdma-rx-size", SIZE, Stored("1048576"), Ignored).change(Immutable).hidden(),
    row("repl-mptcp", Flag, NO, Ignored).change(Immutable).hidden(),
    row("slot-migration-max-failover-repl-bytes", TEXT, ZERO, Ignored).hidden(),

    // Redis itself reads these only so that old files load.
    row("io-threads-do-reads", TEXT, EMPTY, Ignored).change(FileOnly),
    row("list-max-ziplist-entries", TEXT, EMPTY, Ignored).change(FileOnly),
    row("list-max-ziplist-value", TEXT, EMPTY, Ignored).change(FileOnly),
    row("lua-replicate-commands", TEXT, EMPTY, Ignored).change(FileOnly),
];

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::Config;

    #[test]
    fn names_are_unique() {
        for (name, directive) in Directive::by_name() {
            assert!(std::ptr::eq(Directive::find(name.as_bytes()).unwrap().1, directive), "{name}");
        }
    }

    #[test]
    fn every_default_is_canonical() {
        for directive in DIRECTIVES.iter().filter(|row| row.change != FileOnly) {
            let line = format!("{} {}", directive.name, directive.default_text());
            assert_eq!(super::super::load::tests::load(&line), Config::default(), "{line}");
        }
    }

    #[test]
    fn every_field_holds_its_whole_range() {
        for directive in DIRECTIVES {
            let values = match directive.syntax {
                Integer(min, max) => vec![min.to_string(), max.to_string()],
                Memory(min, max) => vec![min.to_string(), max.to_string()],
                OneOf(names) => names.iter().map(ToString::to_string).collect(),
                _ => continue,
            };
            for value in values {
                let mut config = Config::default();
                assert_eq!(directive.set(&mut config, &[value.clone().into()], b""), Ok(()));
                assert_eq!(directive.get(&config), value.as_bytes(), "{}", directive.name);
            }
        }
    }
}
