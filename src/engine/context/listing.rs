//! Beginning a listing, which goes on as upkeep.

use std::sync::Arc;

use super::Outcome;
use super::server::ServerCtx;
use crate::base::sync::Ordering;
use crate::engine::error::CmdResult;
use crate::engine::keyspace::{Listing, Query};
use crate::engine::session::Awaited;

impl ServerCtx<'_> {
    /// Whether the running command, which holds every shard, should leave its walk to later steps.
    pub fn should_list_in_steps(&mut self, query: &Query) -> bool {
        let db = self.db.number();
        self.session.is_some()
            && !(self.is_nested
                || self.caller.is_trusted
                || query.fits_one_step(self.db.shards(), db))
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
