//! Beginning a listing, which goes on as upkeep.

use std::sync::Arc;

use super::Outcome;
use super::server::ServerCtx;
use crate::base::sync::Ordering;
use crate::engine::error::CmdResult;
use crate::engine::keyspace::{Listing, Query};
use crate::engine::session::Awaited;

impl ServerCtx<'_> {
    /// What the running command, which holds every shard, may spend of [`Query::effort`] before it
    /// must leave its walk to later steps.
    pub fn listing_allowance(&mut self) -> usize {
        if self.session.is_none() || self.is_nested || self.caller.is_trusted {
            return usize::MAX;
        }
        let keys = self.db.tables().map(|table| table.len()).sum();
        self.db.shards()[0].effort_at_once(keys)
    }

    /// Its connection gets the reply once every shard has been walked.
    pub fn list_in_steps(&mut self, query: Query) -> CmdResult<Outcome> {
        let (db, shards) = (self.db.number(), self.db.shards().len());
        let listing = Listing::new(query, shards, self.caller.recipient.core, self.reply.room());
        let listing = Arc::new(listing);
        self.session()?.awaited = Some(Awaited::Listing(Arc::clone(&listing)));
        for shard in self.db.shards() {
            shard.begin_listing(db, &listing);
            self.server.is_listing[shard.id.index()].store(true, Ordering::Release);
        }
        self.job().wake_all_cores();
        Ok(Outcome::Done)
    }
}
