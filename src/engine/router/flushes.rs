//! Holding back the reply to a synchronous flush until its keys are freed.

use super::Router;

impl Router {
    /// Lets the replies of the connections that flushed go, once no shard has such keys left.
    #[inline]
    pub(super) fn release_flushers(&mut self) {
        if self.flushers.is_empty() || self.server.memory.is_flushing() {
            return;
        }
        for token in std::mem::take(&mut self.flushers) {
            if let Some(connection) = &mut self.connections[token] {
                connection.awaits_freeing = false;
                self.flag(token);
            }
        }
    }
}
