//! Who sent a command.

use crate::base::ShardId;
use crate::control::acl::UserId;
use crate::control::config::Access;
use crate::protocol::resp::Protocol;

/// A connection, and where its router keeps it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Recipient {
    /// The `CLIENT ID`. Tokens are reused, and ids never are.
    pub id: u64,
    pub core: ShardId,
    /// Its index in that core's driver and router.
    pub token: u32,
}

/// The connection that sent a command, as it was when the command was planned.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Caller {
    pub recipient: Recipient,
    pub user: UserId,
    pub db: u32,
    pub protocol: Protocol,
    /// After `CLIENT NO-TOUCH ON`, reading a key does not count as using it.
    pub no_touch: bool,
    /// It may cache what its command reads, and must hear when that changes.
    pub tracks_reads: bool,
    /// It comes from loopback or the Unix socket.
    pub is_local: bool,
    pub uses_tls: bool,
    /// After `ASKING`, it may use a slot that is being imported.
    pub is_asking: bool,
    /// After `READONLY`, a replica in a cluster serves its reads.
    pub reads_replica: bool,
    /// It is the primary or the append-only file, whose commands have already happened.
    pub is_trusted: bool,
}

impl Caller {
    /// Whether a setting such as `enable-debug-command` lets this connection through.
    pub fn is_granted(&self, access: Access) -> bool {
        access == Access::Yes || access == Access::Local && self.is_local
    }
}

/// About what a watched key, a subscription or a tracked prefix takes: its name on the side of the
/// client and on that of the server, and its place in each.
pub fn registration_bytes(name: &[u8]) -> usize {
    2 * (name.len() + 48)
}
