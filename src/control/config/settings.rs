//! The settings as typed values, and their defaults.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{
    Access, AppendFsync, ChannelDefault, ClientMemory, DisklessLoad, EndpointType, HugePages,
    IoBackend, LogLevel, MaxmemoryPolicy, ProcessSettings, PropagationErrors, SavePoint,
    ShutdownOptions, SlotStatistics, Supervisor, TlsSettings,
};
use crate::base::Endpoint;

const MIB: usize = 1 << 20;

/// Every setting. A field has the name of its directive, whose row says what it means.
#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    /// The file that the server was started with, as an absolute path.
    pub file: Option<PathBuf>,

    /// Zero turns TCP off.
    pub port: u16,
    /// `*` is every IPv4 address, `::*` every IPv6 one, and a leading `-` makes one optional.
    pub bind: Vec<String>,
    pub unixsocket: Option<PathBuf>,
    /// Zero leaves the mode to the umask.
    pub unixsocketperm: u32,
    pub tcp_backlog: u32,
    /// In seconds; zero turns it off.
    pub tcp_keepalive: u32,
    /// In seconds; zero turns it off.
    pub timeout: u32,
    /// Zero for none.
    pub tls_port: u16,
    pub tls: TlsSettings,
    pub max_new_tls_connections_per_cycle: u32,

    pub protected_mode: bool,
    /// Empty for no password.
    pub requirepass: Vec<u8>,
    pub aclfile: Option<PathBuf>,
    pub acllog_max_len: usize,
    pub acl_pubsub_default: ChannelDefault,
    /// Old and new names, to be applied in order. An empty new name removes the command.
    pub rename_command: Vec<(Vec<u8>, Vec<u8>)>,
    pub enable_debug_command: Access,
    pub enable_module_command: Access,
    pub enable_protected_configs: Access,

    pub maxclients: u32,
    pub client_query_buffer_limit: usize,
    pub proto_max_bulk_len: usize,
    pub client_output_buffer_limit: OutputLimits,

    pub loglevel: LogLevel,
    /// `None` for standard output.
    pub logfile: Option<PathBuf>,
    pub pidfile: Option<PathBuf>,
    pub daemonize: bool,
    pub supervised: Supervisor,
    pub dir: PathBuf,
    pub process: ProcessSettings,

    /// `None` for one per allowed CPU, until the runtime stores the real count here.
    pub shards: Option<u16>,
    /// Whether the user chose `shards`. `CONFIG REWRITE` must not pin a count that they did not.
    pub shards_chosen: bool,
    /// Empty for all allowed CPUs.
    pub cpus: Vec<usize>,
    pub io_backend: IoBackend,
    pub huge_pages: HugePages,

    pub databases: u32,
    /// From 1 to 500.
    pub hz: u32,
    pub tracking_table_max_keys: usize,
    pub busy_reply_threshold: u64,
    pub slowlog_log_slower_than: i64,
    pub slowlog_max_len: usize,
    pub slowlog_entry_max_argc: usize,
    pub slowlog_entry_max_string_len: usize,
    pub latency_monitor_threshold: u64,
    pub latency_tracking: bool,
    /// As `INFO` names them.
    pub latency_tracking_info_percentiles: Vec<String>,
    pub metrics_port: u16,
    /// Its letters.
    pub notify_keyspace_events: Vec<u8>,
    pub active_expire_effort: u32,
    pub maxmemory: usize,
    pub maxmemory_policy: MaxmemoryPolicy,
    pub maxmemory_samples: u32,
    pub maxmemory_eviction_tenacity: u32,
    pub maxmemory_clients: ClientMemory,
    pub lazyfree_lazy_user_flush: bool,
    pub lfu_log_factor: u32,
    /// In minutes.
    pub lfu_decay_time: u32,

    pub save: Vec<SavePoint>,
    pub shutdown_on_sigint: ShutdownOptions,
    pub shutdown_on_sigterm: ShutdownOptions,
    pub shutdown_timeout: u32,
    pub dbfilename: PathBuf,
    pub rdbchecksum: bool,
    pub rdbcompression: bool,
    pub rdb_save_incremental_fsync: bool,
    pub stop_writes_on_bgsave_error: bool,
    pub rdb_key_save_delay: i32,

    pub appendonly: bool,
    pub appendfsync: AppendFsync,
    pub appendfilename: PathBuf,
    pub appenddirname: PathBuf,
    pub no_appendfsync_on_rewrite: bool,
    pub auto_aof_rewrite_percentage: u32,
    pub auto_aof_rewrite_min_size: u64,
    pub aof_load_truncated: bool,
    pub aof_load_corrupt_tail_max_size: u64,
    pub aof_use_rdb_preamble: bool,
    pub aof_timestamp_enabled: bool,
    pub aof_rewrite_incremental_fsync: bool,
    pub aof_disable_auto_gc: bool,

    pub replicaof: Option<Endpoint>,
    pub min_replicas_to_write: usize,
    pub min_replicas_max_lag: u32,
    pub masterauth: Vec<u8>,
    pub masteruser: Vec<u8>,
    pub replica_announce_ip: Vec<u8>,
    pub replica_announce_port: u16,
    pub replica_announced: bool,
    pub replica_ignore_disk_write_errors: bool,
    pub replica_ignore_maxmemory: bool,
    pub replica_priority: u32,
    pub replica_read_only: bool,
    pub replica_serve_stale_data: bool,
    pub repl_backlog_size: u64,
    pub repl_backlog_ttl: u64,
    pub repl_disable_tcp_nodelay: bool,
    pub repl_diskless_load: DisklessLoad,
    pub repl_diskless_sync: bool,
    pub repl_diskless_sync_delay: u32,
    pub repl_diskless_sync_max_replicas: usize,
    pub repl_ping_replica_period: u32,
    pub repl_timeout: u32,
    pub propagation_error_behavior: PropagationErrors,
    pub rdb_del_sync_files: bool,
    pub bind_source_addr: Vec<u8>,

    pub cluster_enabled: bool,
    pub cluster_config_file: PathBuf,
    pub cluster_port: u16,
    pub cluster_allow_pubsubshard_when_down: bool,
    pub cluster_allow_reads_when_down: bool,
    pub cluster_allow_replica_migration: bool,
    pub cluster_announce_bus_port: u16,
    pub cluster_announce_hostname: Vec<u8>,
    pub cluster_announce_human_nodename: Vec<u8>,
    pub cluster_announce_ip: Vec<u8>,
    pub cluster_announce_port: u16,
    pub cluster_announce_tls_port: u16,
    pub cluster_link_sendbuf_limit: usize,
    pub cluster_migration_barrier: usize,
    pub cluster_node_timeout: u64,
    pub cluster_ping_interval: u64,
    pub cluster_preferred_endpoint_type: EndpointType,
    pub cluster_replica_no_failover: bool,
    pub cluster_replica_validity_factor: u32,
    pub cluster_require_full_coverage: bool,
    pub cluster_slot_stats_enabled: SlotStatistics,

    pub hash_max_listpack_entries: usize,
    pub hash_max_listpack_value: usize,
    pub list_max_listpack_size: i32,
    pub list_compress_depth: u32,
    pub set_max_intset_entries: usize,
    pub set_max_listpack_entries: usize,
    pub set_max_listpack_value: usize,
    pub zset_max_listpack_entries: usize,
    pub zset_max_listpack_value: usize,
    pub stream_node_max_entries: usize,
    pub stream_node_max_bytes: usize,
    pub stream_idmp_duration: u32,
    pub stream_idmp_maxsize: u32,
    pub hll_sparse_max_bytes: usize,
    pub bf_error_rate: f64,
    pub bf_initial_size: u64,
    pub bf_expansion_factor: u32,

    /// The directives that have no field and are not at their default, as `CONFIG GET` shows them.
    pub stored: BTreeMap<&'static str, Vec<u8>>,
}

/// How much unsent output each class of client may have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OutputLimits {
    pub normal: OutputLimit,
    pub replica: OutputLimit,
    pub pubsub: OutputLimit,
}

/// A client is closed at `hard` bytes, or after `soft_seconds` above `soft`. Zero is no limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OutputLimit {
    pub hard: usize,
    pub soft: usize,
    pub soft_seconds: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            file: None,

            port: 6379,
            bind: vec!["*".into(), "-::*".into()],
            unixsocket: None,
            unixsocketperm: 0,
            tcp_backlog: 511,
            tcp_keepalive: 300,
            timeout: 0,
            tls_port: 0,
            tls: TlsSettings::default(),
            max_new_tls_connections_per_cycle: 1,

            protected_mode: true,
            requirepass: Vec::new(),
            aclfile: None,
            acllog_max_len: 128,
            acl_pubsub_default: ChannelDefault::None,
            rename_command: Vec::new(),
            enable_debug_command: Access::No,
            enable_module_command: Access::No,
            enable_protected_configs: Access::No,

            maxclients: 10_000,
            client_query_buffer_limit: 1024 * MIB,
            proto_max_bulk_len: 512 * MIB,
            client_output_buffer_limit: OutputLimits {
                normal: OutputLimit { hard: 0, soft: 0, soft_seconds: 0 },
                replica: OutputLimit { hard: 256 * MIB, soft: 64 * MIB, soft_seconds: 60 },
                pubsub: OutputLimit { hard: 32 * MIB, soft: 8 * MIB, soft_seconds: 60 },
            },

            loglevel: LogLevel::Notice,
            logfile: None,
            pidfile: None,
            daemonize: false,
            supervised: Supervisor::No,
            dir: ".".into(),
            process: ProcessSettings::default(),

            shards: None,
            shards_chosen: false,
            cpus: Vec::new(),
            io_backend: IoBackend::Auto,
            huge_pages: HugePages::Transparent,

            databases: 16,
            hz: 10,
            tracking_table_max_keys: 1_000_000,
            busy_reply_threshold: 5_000,
            slowlog_log_slower_than: 10_000,
            slowlog_max_len: 128,
            slowlog_entry_max_argc: 32,
            slowlog_entry_max_string_len: 128,
            latency_monitor_threshold: 0,
            latency_tracking: true,
            latency_tracking_info_percentiles: ["50", "99", "99.9"].map(String::from).into(),
            metrics_port: 0,
            notify_keyspace_events: Vec::new(),
            active_expire_effort: 1,
            maxmemory: 0,
            maxmemory_policy: MaxmemoryPolicy::NoEviction,
            maxmemory_samples: 5,
            maxmemory_eviction_tenacity: 10,
            maxmemory_clients: ClientMemory::Bytes(0),
            lazyfree_lazy_user_flush: false,
            lfu_log_factor: 10,
            lfu_decay_time: 1,

            save: [(3600, 1), (300, 100), (60, 10_000)]
                .map(|(seconds, changes)| SavePoint { seconds, changes })
                .into(),
            shutdown_on_sigint: ShutdownOptions::default(),
            shutdown_on_sigterm: ShutdownOptions::default(),
            shutdown_timeout: 10,
            dbfilename: "dump.rdb".into(),
            rdbchecksum: true,
            rdbcompression: true,
            rdb_save_incremental_fsync: true,
            stop_writes_on_bgsave_error: true,
            rdb_key_save_delay: 0,

            appendonly: false,
            appendfsync: AppendFsync::EverySec,
            appendfilename: "appendonly.aof".into(),
            appenddirname: "appendonlydir".into(),
            no_appendfsync_on_rewrite: false,
            auto_aof_rewrite_percentage: 100,
            auto_aof_rewrite_min_size: 64 << 20,
            aof_load_truncated: true,
            aof_load_corrupt_tail_max_size: 0,
            aof_use_rdb_preamble: true,
            aof_timestamp_enabled: false,
            aof_rewrite_incremental_fsync: true,
            aof_disable_auto_gc: false,

            replicaof: None,
            min_replicas_to_write: 0,
            min_replicas_max_lag: 10,
            masterauth: Vec::new(),
            masteruser: Vec::new(),
            replica_announce_ip: Vec::new(),
            replica_announce_port: 0,
            replica_announced: true,
            replica_ignore_disk_write_errors: false,
            replica_ignore_maxmemory: true,
            replica_priority: 100,
            replica_read_only: true,
            replica_serve_stale_data: true,
            repl_backlog_size: 1 << 20,
            repl_backlog_ttl: 3600,
            repl_disable_tcp_nodelay: false,
            repl_diskless_load: DisklessLoad::Disabled,
            repl_diskless_sync: true,
            repl_diskless_sync_delay: 5,
            repl_diskless_sync_max_replicas: 0,
            repl_ping_replica_period: 10,
            repl_timeout: 60,
            propagation_error_behavior: PropagationErrors::Ignore,
            rdb_del_sync_files: false,
            bind_source_addr: Vec::new(),

            cluster_enabled: false,
            cluster_config_file: "nodes.conf".into(),
            cluster_port: 0,
            cluster_allow_pubsubshard_when_down: true,
            cluster_allow_reads_when_down: false,
            cluster_allow_replica_migration: true,
            cluster_announce_bus_port: 0,
            cluster_announce_hostname: Vec::new(),
            cluster_announce_human_nodename: Vec::new(),
            cluster_announce_ip: Vec::new(),
            cluster_announce_port: 0,
            cluster_announce_tls_port: 0,
            cluster_link_sendbuf_limit: 0,
            cluster_migration_barrier: 1,
            cluster_node_timeout: 15_000,
            cluster_ping_interval: 0,
            cluster_preferred_endpoint_type: EndpointType::Ip,
            cluster_replica_no_failover: false,
            cluster_replica_validity_factor: 10,
            cluster_require_full_coverage: true,
            cluster_slot_stats_enabled: SlotStatistics::default(),

            hash_max_listpack_entries: 512,
            hash_max_listpack_value: 64,
            list_max_listpack_size: -2,
            list_compress_depth: 0,
            set_max_intset_entries: 512,
            set_max_listpack_entries: 128,
            set_max_listpack_value: 64,
            zset_max_listpack_entries: 128,
            zset_max_listpack_value: 64,
            stream_node_max_entries: 100,
            stream_node_max_bytes: 4096,
            stream_idmp_duration: 100,
            stream_idmp_maxsize: 100,
            hll_sparse_max_bytes: 3000,
            bf_error_rate: 0.01,
            bf_initial_size: 100,
            bf_expansion_factor: 2,

            stored: BTreeMap::new(),
        }
    }
}
