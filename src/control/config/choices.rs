//! The settings whose value is one word out of a few.

/// A type whose values are written as words.
pub(super) trait Choice: Copy + 'static {
    /// Every value, in the order that error messages list them.
    const ALL: &[Self];
    const NAMES: &[&str];

    fn word(self) -> &'static str;
}

impl Choice for bool {
    const ALL: &[Self] = &[false, true];
    const NAMES: &[&str] = &["no", "yes"];

    fn word(self) -> &'static str {
        Self::NAMES[usize::from(self)]
    }
}

macro_rules! choices {
    ($($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $value:ident = $word:literal,)+ })+) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $name {
            $($(#[$note])* $value,)+
        }

        impl $name {
            /// The word that stands for this value in a file or a reply.
            pub fn name(self) -> &'static str {
                Self::NAMES[self as usize]
            }
        }

        impl Choice for $name {
            const ALL: &[Self] = &[$(Self::$value),+];
            const NAMES: &[&str] = &[$($word),+];

            fn word(self) -> &'static str {
                self.name()
            }
        }
    )+};
}

choices! {
    /// Who may use a dangerous command or parameter.
    Access {
        No = "no",
        Yes = "yes",
        /// Connections over loopback or the Unix socket.
        Local = "local",
    }

    /// Whether each core keeps to one CPU.
    PinCores {
        Auto = "auto",
        Yes = "yes",
        No = "no",
    }

    /// The channels that a new user starts with.
    ChannelDefault {
        All = "allchannels",
        None = "resetchannels",
    }

    /// What kind of page is behind the shards' heaps.
    #[derive(Default)]
    HugePages {
        #[default]
        Off = "off",
        Transparent = "transparent",
        Reserved = "reserved",
    }

    /// Whether a client of the TLS port shows a certificate.
    ClientCertificates {
        Unasked = "no",
        Required = "yes",
        Optional = "optional",
    }

    /// The part of a client's certificate that names its user.
    UserField {
        CommonName = "CN",
        Off = "off",
    }

    /// Who is told that the server is ready.
    Supervisor {
        Upstart = "upstart",
        Systemd = "systemd",
        /// Whichever has set its variable in the environment.
        Auto = "auto",
        No = "no",
    }

    /// How sockets are driven.
    IoBackend {
        /// io_uring where the host allows it, else epoll.
        Auto = "auto",
        Uring = "uring",
        Epoll = "epoll",
    }

    /// The least important kind of message that is logged.
    LogLevel {
        Debug = "debug",
        Verbose = "verbose",
        Notice = "notice",
        Warning = "warning",
        Nothing = "nothing",
    }

    /// What the system log files this server's lines under.
    SyslogFacility {
        User = "user",
        Local0 = "local0",
        Local1 = "local1",
        Local2 = "local2",
        Local3 = "local3",
        Local4 = "local4",
        Local5 = "local5",
        Local6 = "local6",
        Local7 = "local7",
    }

    /// How `oom-score-adj-values` become the process's score.
    OomScoreAdjustment {
        No = "no",
        /// The same as `Relative`.
        Yes = "yes",
        Relative = "relative",
        Absolute = "absolute",
    }

    /// When the append-only file is synced.
    AppendFsync {
        EverySec = "everysec",
        Always = "always",
        No = "no",
    }

    /// When a replica loads its primary's snapshot from memory instead of a file.
    DisklessLoad {
        Disabled = "disabled",
        OnEmptyDb = "on-empty-db",
        /// The old data is served until the new has loaded.
        SwapDb = "swapdb",
        FlushDb = "flushdb",
    }

    /// What follows when a command of the primary, or of the append-only file, fails.
    PropagationErrors {
        Ignore = "ignore",
        Panic = "panic",
        /// Only while the server is a read-only replica.
        PanicOnReplicas = "panic-on-replicas",
    }

    /// What clients of a cluster are given for a node's host.
    EndpointType {
        Ip = "ip",
        Hostname = "hostname",
        Unknown = "unknown-endpoint",
    }

    /// Which keys go when memory runs short.
    MaxmemoryPolicy {
        VolatileLru = "volatile-lru",
        VolatileLfu = "volatile-lfu",
        VolatileRandom = "volatile-random",
        VolatileTtl = "volatile-ttl",
        VolatileLrm = "volatile-lrm",
        AllkeysLru = "allkeys-lru",
        AllkeysLfu = "allkeys-lfu",
        AllkeysRandom = "allkeys-random",
        AllkeysLrm = "allkeys-lrm",
        NoEviction = "noeviction",
    }
}

impl From<LogLevel> for log::LevelFilter {
    fn from(level: LogLevel) -> Self {
        match level {
            LogLevel::Debug => Self::Trace,
            LogLevel::Verbose => Self::Debug,
            LogLevel::Notice => Self::Info,
            LogLevel::Warning => Self::Warn,
            LogLevel::Nothing => Self::Off,
        }
    }
}
