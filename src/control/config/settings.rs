//! The settings as typed values, and their defaults.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{
    Access, AppendFsync, ChannelDefault, ClientMemory, CpuLists, DisklessLoad, EndpointType,
    HugePages, IoBackend, LogLevel, MaxmemoryPolicy, PinCores, ProcessSettings, PropagationErrors,
    SavePoint, ShutdownOptions, SlotStatistics, Supervisor, TlsSettings,
};
use crate::base::{Endpoint, KeyGroups};

const MIB: usize = 1 << 20;

with_defaults! {
    /// Every setting. A field has the name of its directive, whose row says what it means.
    #[derive(Debug, Clone, PartialEq)]
    pub struct Config {
        /// The file that the server was started with, as an absolute path.
        pub file: Option<PathBuf> = None,
        /// Only `DEBUG` sets these three.
        pub aof_flush_delay: Option<std::time::Duration> = None,
        pub skips_active_expiry: bool = false,
        pub skips_payload_checksums: bool = false,

        /// Zero turns TCP off.
        pub port: u16 = 6379,
        /// `*` is every IPv4 address, `::*` every IPv6 one, and a leading `-` makes one optional.
        pub bind: Vec<String> = vec!["*".into(), "-::*".into()],
        pub unixsocket: Option<PathBuf> = None,
        /// Zero leaves the mode to the umask.
        pub unixsocketperm: u32 = 0,
        /// Empty leaves the socket in the process's group.
        pub unixsocketgroup: Vec<u8> = Vec::new(),
        pub tcp_backlog: u32 = 511,
        /// In seconds; zero turns it off.
        pub tcp_keepalive: u32 = 300,
        /// In seconds; zero turns it off.
        pub timeout: u32 = 0,
        /// Zero for none.
        pub tls_port: u16 = 0,
        pub tls: TlsSettings = TlsSettings::default(),
        pub max_new_tls_connections_per_cycle: u32 = 1,

        pub protected_mode: bool = true,
        /// Empty for no password.
        pub requirepass: Vec<u8> = Vec::new(),
        pub aclfile: Option<PathBuf> = None,
        pub acllog_max_len: usize = 128,
        pub acl_pubsub_default: ChannelDefault = ChannelDefault::None,
        /// Old and new names, to be applied in order. An empty new name removes the command.
        pub rename_command: Vec<(Vec<u8>, Vec<u8>)> = Vec::new(),
        pub enable_debug_command: Access = Access::No,
        pub enable_module_command: Access = Access::No,
        pub enable_protected_configs: Access = Access::No,

        pub maxclients: u32 = 10_000,
        pub client_query_buffer_limit: usize = 1024 * MIB,
        pub proto_max_bulk_len: usize = 512 * MIB,
        pub client_output_buffer_limit: OutputLimits = OutputLimits {
            normal: OutputLimit { hard: 0, soft: 0, soft_seconds: 0 },
            replica: OutputLimit { hard: 256 * MIB, soft: 64 * MIB, soft_seconds: 60 },
            pubsub: OutputLimit { hard: 32 * MIB, soft: 8 * MIB, soft_seconds: 60 },
        },

        pub loglevel: LogLevel = LogLevel::Notice,
        /// `None` for standard output.
        pub logfile: Option<PathBuf> = None,
        pub pidfile: Option<PathBuf> = None,
        pub daemonize: bool = false,
        pub supervised: Supervisor = Supervisor::No,
        pub dir: PathBuf = ".".into(),
        pub process: ProcessSettings = ProcessSettings::default(),

        /// `None` for one per allowed CPU, until the runtime stores the real count here.
        pub shards: Option<u16> = None,
        /// Whether the user chose `shards`. `CONFIG REWRITE` writes no other count.
        pub shards_chosen: bool = false,
        /// Empty for all allowed CPUs.
        pub cpus: Vec<usize> = Vec::new(),
        pub pin_cores: PinCores = PinCores::Auto,
        pub cpu_lists: CpuLists = CpuLists::default(),
        pub keep_together: Option<&'static KeyGroups> = None,
        pub io_backend: IoBackend = IoBackend::Auto,
        pub busy_poll_micros: u32 = 0,
        pub huge_pages: HugePages = HugePages::Transparent,

        pub databases: u32 = 16,
        /// From 1 to 500.
        pub hz: u32 = 10,
        pub tracking_table_max_keys: usize = 1_000_000,
        pub busy_reply_threshold: u64 = 5_000,
        pub slowlog_log_slower_than: i64 = 10_000,
        pub slowlog_max_len: usize = 128,
        pub slowlog_entry_max_argc: usize = 32,
        pub slowlog_entry_max_string_len: usize = 128,
        pub latency_monitor_threshold: u64 = 0,
        pub latency_tracking: bool = true,
        /// The percentiles, spelt as in `INFO`.
        pub latency_tracking_info_percentiles: Vec<String> =
            ["50", "99", "99.9"].map(String::from).into(),
        pub metrics_port: u16 = 0,
        /// The letters of the event classes.
        pub notify_keyspace_events: Vec<u8> = Vec::new(),
        pub active_expire_effort: u32 = 1,
        pub maxmemory: usize = 0,
        pub maxmemory_policy: MaxmemoryPolicy = MaxmemoryPolicy::NoEviction,
        pub maxmemory_samples: u32 = 5,
        pub maxmemory_eviction_tenacity: u32 = 10,
        pub maxmemory_clients: ClientMemory = ClientMemory::Bytes(0),
        pub lazyfree_lazy_user_flush: bool = false,
        pub lfu_log_factor: u32 = 10,
        /// In minutes.
        pub lfu_decay_time: u32 = 1,

        pub save: Vec<SavePoint> = [(3600, 1), (300, 100), (60, 10_000)]
            .map(|(seconds, changes)| SavePoint { seconds, changes })
            .into(),
        pub shutdown_on_sigint: ShutdownOptions = ShutdownOptions::default(),
        pub shutdown_on_sigterm: ShutdownOptions = ShutdownOptions::default(),
        pub shutdown_timeout: u32 = 10,
        pub dbfilename: PathBuf = "dump.rdb".into(),
        pub rdbchecksum: bool = true,
        pub rdbcompression: bool = true,
        pub rdb_save_incremental_fsync: bool = true,
        pub stop_writes_on_bgsave_error: bool = true,
        pub rdb_key_save_delay: i32 = 0,
        pub key_load_delay: i32 = 0,

        pub appendonly: bool = false,
        pub appendfsync: AppendFsync = AppendFsync::EverySec,
        pub appendfilename: PathBuf = "appendonly.aof".into(),
        pub appenddirname: PathBuf = "appendonlydir".into(),
        pub no_appendfsync_on_rewrite: bool = false,
        pub auto_aof_rewrite_percentage: u32 = 100,
        pub auto_aof_rewrite_min_size: u64 = 64 << 20,
        pub aof_load_truncated: bool = true,
        pub aof_load_corrupt_tail_max_size: u64 = 0,
        pub aof_use_rdb_preamble: bool = true,
        pub aof_timestamp_enabled: bool = false,
        pub aof_rewrite_incremental_fsync: bool = true,
        pub aof_disable_auto_gc: bool = false,

        pub replicaof: Option<Endpoint> = None,
        pub min_replicas_to_write: usize = 0,
        pub min_replicas_max_lag: u32 = 10,
        pub masterauth: Vec<u8> = Vec::new(),
        pub masteruser: Vec<u8> = Vec::new(),
        pub replica_announce_ip: Vec<u8> = Vec::new(),
        pub replica_announce_port: u16 = 0,
        pub replica_announced: bool = true,
        pub replica_ignore_disk_write_errors: bool = false,
        pub replica_ignore_maxmemory: bool = true,
        pub replica_priority: u32 = 100,
        pub replica_read_only: bool = true,
        pub replica_serve_stale_data: bool = true,
        pub repl_backlog_size: u64 = 1 << 20,
        pub repl_backlog_ttl: u64 = 3600,
        pub repl_disable_tcp_nodelay: bool = false,
        pub repl_diskless_load: DisklessLoad = DisklessLoad::Disabled,
        pub repl_diskless_sync: bool = true,
        pub repl_diskless_sync_delay: u32 = 5,
        pub repl_diskless_sync_max_replicas: usize = 0,
        pub repl_ping_replica_period: u32 = 10,
        pub repl_timeout: u32 = 60,
        pub propagation_error_behavior: PropagationErrors = PropagationErrors::Ignore,
        pub rdb_del_sync_files: bool = false,
        pub bind_source_addr: Vec<u8> = Vec::new(),

        pub cluster_enabled: bool = false,
        pub cluster_config_file: PathBuf = "nodes.conf".into(),
        pub cluster_port: u16 = 0,
        pub cluster_allow_pubsubshard_when_down: bool = true,
        pub cluster_allow_reads_when_down: bool = false,
        pub cluster_allow_replica_migration: bool = true,
        pub cluster_announce_bus_port: u16 = 0,
        pub cluster_announce_hostname: Vec<u8> = Vec::new(),
        pub cluster_announce_human_nodename: Vec<u8> = Vec::new(),
        pub cluster_announce_ip: Vec<u8> = Vec::new(),
        pub cluster_announce_port: u16 = 0,
        pub cluster_announce_tls_port: u16 = 0,
        pub cluster_blacklist_ttl: u64 = 60,
        pub cluster_manual_failover_timeout: u64 = 5000,
        pub cluster_link_sendbuf_limit: usize = 0,
        pub cluster_migration_barrier: usize = 1,
        pub cluster_node_timeout: u64 = 15_000,
        pub cluster_ping_interval: u64 = 0,
        pub cluster_preferred_endpoint_type: EndpointType = EndpointType::Ip,
        pub cluster_replica_no_failover: bool = false,
        pub cluster_replica_validity_factor: u32 = 10,
        pub cluster_require_full_coverage: bool = true,
        pub cluster_slot_stats_enabled: SlotStatistics = SlotStatistics::default(),

        pub hash_max_listpack_entries: usize = 512,
        pub hash_max_listpack_value: usize = 64,
        pub list_max_listpack_size: i32 = -2,
        pub list_compress_depth: u32 = 0,
        pub set_max_intset_entries: usize = 512,
        pub set_max_listpack_entries: usize = 128,
        pub set_max_listpack_value: usize = 64,
        pub zset_max_listpack_entries: usize = 128,
        pub zset_max_listpack_value: usize = 64,
        pub stream_node_max_entries: usize = 100,
        pub stream_node_max_bytes: usize = 4096,
        pub stream_idmp_duration: u32 = 100,
        pub stream_idmp_maxsize: u32 = 100,
        pub hll_sparse_max_bytes: usize = 3000,
        pub bf_error_rate: f64 = 0.01,
        pub bf_initial_size: u64 = 100,
        pub bf_expansion_factor: u32 = 2,

        /// The values of directives that have no field, unless they are the default.
        pub stored: BTreeMap<&'static str, Vec<u8>> = BTreeMap::new(),
    }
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
