//! The settings as typed values, and their defaults.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{Access, ClientMemory, HugePages, IoBackend, LogLevel, MaxmemoryPolicy};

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

    pub protected_mode: bool,
    /// Empty for no password.
    pub requirepass: Vec<u8>,
    /// Old and new names, to be applied in order. An empty new name removes the command.
    pub rename_command: Vec<(Vec<u8>, Vec<u8>)>,
    pub enable_debug_command: Access,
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
    pub dir: PathBuf,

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

            protected_mode: true,
            requirepass: Vec::new(),
            rename_command: Vec::new(),
            enable_debug_command: Access::No,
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
            dir: ".".into(),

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
