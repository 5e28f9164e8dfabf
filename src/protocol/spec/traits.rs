//! What the server needs to know of a command beyond the flags that Redis shows.

bitflags::bitflags! {
    /// Nothing outside a command's own file compares its name. Subcommands inherit these.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct Traits: u32 {
        /// It may reach replicas although it is not flagged as a write.
        const MAY_REPLICATE = 1;
        /// It runs at once even after `MULTI`.
        const NEVER_QUEUED = 1 << 1;
        const BEGINS_TRANSACTION = 1 << 2;
        /// It runs the queued commands, and so needs all that they need.
        const RUNS_TRANSACTION = 1 << 3;
        /// A RESP2 subscriber may send it.
        const FOR_SUBSCRIBERS = 1 << 4;
        /// It fails while the disk does, so that whoever watches the server finds out.
        const HEALTH_CHECK = 1 << 5;
        /// It takes no shard while a script is busy.
        const BYPASSES_BUSY_SCRIPT = 1 << 6;
        /// `ASKING` still applies after it.
        const KEEPS_ASKING = 1 << 7;
        /// `CLIENT CACHING` still applies after it.
        const KEEPS_CACHING = 1 << 8;
        /// It answers if it turns replies back on.
        const MAY_UNMUTE = 1 << 9;
        /// Where it may not block, it gives a null bulk string instead of a null array.
        const NULL_IF_EMPTY = 1 << 10;
        /// It runs on a slot that is moving, wherever its keys are.
        const MOVES_KEYS = 1 << 11;
        const SELECTS_DATABASE = 1 << 12;
        /// It carries a value or a library that its sender has already built.
        const CARRIES_PAYLOAD = 1 << 13;
        /// Its first argument is a channel, which the user's rules must allow.
        const PUBLISHES = 1 << 14;
        /// Likewise for all its arguments.
        const SUBSCRIBES = 1 << 15;
        /// The channels that it subscribes to are patterns.
        const BY_PATTERN = 1 << 16;
        /// It may go on as a listing, so it waits while its core has no room for one.
        const LISTS_KEYS = 1 << 17;
    }
}
