//! What a command needs of the server and of its connection.

use crate::protocol::spec::{Flag, FlagSet, Traits};

bitflags::bitflags! {
    /// A command is admitted unless it needs something that is lacking.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub struct Needs: u16 {
        const LOGIN = 1;
        const NO_TRANSACTION = 1 << 1;
        /// When lacking, the user's rules decide.
        const PERMISSION = 1 << 2;
        /// When lacking, the cluster's topology decides.
        const SLOT = 1 << 3;
        const MEMORY = 1 << 4;
        const WRITING = 1 << 5;
        const DISK = 1 << 6;
        const NO_SUBSCRIPTIONS = 1 << 7;
        const FRESH_DATA = 1 << 8;
        const LOADED_DATA = 1 << 9;
        const NO_BUSY_SCRIPT = 1 << 10;
        /// Monitors and replicas lack it.
        const KEYSPACE = 1 << 11;
        /// Its caller is not a script.
        const NO_SCRIPT = 1 << 12;
        /// It may add to the journal, which a pause of writes and a read-only script rule out.
        const JOURNAL = 1 << 13;
        const NO_PAUSE = 1 << 14;
        /// When lacking, it waits if it writes to a key that `MIGRATE` is sending.
        const KEYS_AT_REST = 1 << 15;
    }
}

impl Needs {
    /// A script that has flags declares these for itself.
    pub const DECLARED: Self = Self::MEMORY.union(Self::WRITING).union(Self::JOURNAL);
    /// A transaction takes these over from its commands.
    pub const INHERITED: Self = Self::DECLARED.union(Self::FRESH_DATA).union(Self::LOADED_DATA);

    pub fn of(flags: FlagSet<Flag>, traits: Traits) -> Self {
        let journals = flags.has(Flag::Write) || traits.contains(Traits::MAY_REPLICATE);
        (Self::PERMISSION | Self::SLOT | Self::NO_PAUSE | Self::KEYS_AT_REST)
            | Self::LOGIN.when(!flags.has(Flag::NoAuth))
            | Self::NO_TRANSACTION.when(flags.has(Flag::NoMulti))
            | Self::MEMORY.when(flags.has(Flag::DenyOom))
            | Self::WRITING.when(flags.has(Flag::Write))
            | Self::DISK.when(traits.contains(Traits::HEALTH_CHECK))
            | Self::NO_SUBSCRIPTIONS.when(!traits.contains(Traits::FOR_SUBSCRIBERS))
            | Self::FRESH_DATA.when(!flags.has(Flag::Stale))
            | Self::LOADED_DATA.when(!flags.has(Flag::Loading))
            | Self::NO_BUSY_SCRIPT.when(!flags.has(Flag::AllowBusy))
            | Self::KEYSPACE.when(journals || flags.has(Flag::ReadOnly))
            | Self::NO_SCRIPT.when(flags.has(Flag::NoScript))
            | Self::JOURNAL.when(journals)
    }

    /// These, or none.
    #[inline]
    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::empty() }
    }
}
