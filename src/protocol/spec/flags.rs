//! Named properties of commands and keys, each in the order in which Redis lists them.

use std::marker::PhantomData;

/// A set of one of this file's enums.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FlagSet<T>(u32, PhantomData<T>);

macro_rules! named {
    ($(#[$doc:meta])* $type:ident { $($variant:ident = $name:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $type { $($variant),* }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }
        }

        const _: () = assert!($type::ALL.len() <= u32::BITS as usize, "each has a bit in a set");

        impl FlagSet<$type> {
            pub const fn of(mut members: &[$type]) -> Self {
                let mut set = Self(0, PhantomData);
                while let [member, rest @ ..] = members {
                    set = set.with(*member);
                    members = rest;
                }
                set
            }

            #[must_use]
            pub const fn with(self, member: $type) -> Self {
                Self(self.0 | 1 << member as u32, PhantomData)
            }

            #[inline]
            pub const fn has(self, member: $type) -> bool {
                self.0 & 1 << member as u32 != 0
            }

            pub fn iter(self) -> impl Iterator<Item = $type> + Clone {
                $type::ALL.iter().copied().filter(move |member| self.has(*member))
            }
        }
    };
}

named! {
    /// A property of a command.
    Flag {
        Write = "write",
        ReadOnly = "readonly",
        DenyOom = "denyoom",
        Module = "module",
        Admin = "admin",
        PubSub = "pubsub",
        NoScript = "noscript",
        Blocking = "blocking",
        Loading = "loading",
        Stale = "stale",
        SkipMonitor = "skip_monitor",
        SkipSlowlog = "skip_slowlog",
        Asking = "asking",
        Fast = "fast",
        NoAuth = "no_auth",
        NoMandatoryKeys = "no_mandatory_keys",
        NoAsyncLoading = "no_async_loading",
        NoMulti = "no_multi",
        MovableKeys = "movablekeys",
        AllowBusy = "allow_busy",
    }
}

named! {
    /// What a command does with a key.
    KeyFlag {
        Ro = "RO",
        Rw = "RW",
        Ow = "OW",
        Rm = "RM",
        Access = "access",
        Update = "update",
        Insert = "insert",
        Delete = "delete",
        NotKey = "not_key",
        Incomplete = "incomplete",
        VariableFlags = "variable_flags",
    }
}

named! {
    /// An ACL category.
    Category {
        Keyspace = "keyspace",
        Read = "read",
        Write = "write",
        Set = "set",
        SortedSet = "sortedset",
        List = "list",
        Hash = "hash",
        String = "string",
        Array = "array",
        Bitmap = "bitmap",
        HyperLogLog = "hyperloglog",
        Geo = "geo",
        Stream = "stream",
        PubSub = "pubsub",
        Admin = "admin",
        Fast = "fast",
        Slow = "slow",
        Blocking = "blocking",
        Dangerous = "dangerous",
        Connection = "connection",
        Transaction = "transaction",
        Scripting = "scripting",
        Bloom = "bloom",
    }
}

named! {
    /// The family that `COMMAND DOCS` puts a command in, unless the family is a module's.
    Group {
        Generic = "generic",
        String = "string",
        List = "list",
        Set = "set",
        SortedSet = "sorted-set",
        Hash = "hash",
        Bitmap = "bitmap",
        HyperLogLog = "hyperloglog",
        Geo = "geo",
        Stream = "stream",
        Cluster = "cluster",
        Connection = "connection",
        Server = "server",
        Scripting = "scripting",
        PubSub = "pubsub",
        Transactions = "transactions",
        Sentinel = "sentinel",
        Bloom = "bf",
        Throttle = "throttle",
    }
}

impl Category {
    /// In any letter case.
    pub fn named(name: &[u8]) -> Option<Self> {
        Self::ALL.iter().copied().find(|it| name.eq_ignore_ascii_case(it.name().as_bytes()))
    }
}

impl Group {
    /// The category that the group's commands have, which for most groups has the group's name.
    pub fn category(self) -> Option<Category> {
        match self {
            Self::Generic => Some(Category::Keyspace),
            Self::SortedSet => Some(Category::SortedSet),
            Self::Transactions => Some(Category::Transaction),
            Self::Bloom => Some(Category::Bloom),
            // That category follows from a command's flags.
            Self::PubSub => None,
            _ => Category::named(self.name().as_bytes()),
        }
    }
}

impl FlagSet<Category> {
    /// These categories, and those that follow from a command's flags.
    #[must_use]
    pub fn with_implied(self, flags: FlagSet<Flag>) -> Self {
        let implied = [
            (Category::Write, flags.has(Flag::Write)),
            (Category::Read, flags.has(Flag::ReadOnly) && !self.has(Category::Scripting)),
            (Category::Admin, flags.has(Flag::Admin)),
            (Category::Dangerous, flags.has(Flag::Admin)),
            (Category::PubSub, flags.has(Flag::PubSub)),
            (Category::Blocking, flags.has(Flag::Blocking)),
            // A module's command has only those of these two that it declares.
            (Category::Fast, flags.has(Flag::Fast) && !flags.has(Flag::Module)),
            (Category::Slow, !flags.has(Flag::Fast) && !flags.has(Flag::Module)),
        ];
        implied.iter().filter(|(_, holds)| *holds).fold(self, |set, (more, _)| set.with(*more))
    }
}
