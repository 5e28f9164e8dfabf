//! The context of a command or a task that holds every shard.

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_channel::oneshot;

use super::server::ServerCtx;
use crate::control::Control;
use crate::engine::basis::{Basis, Mode};
use crate::engine::error::{CmdError, CmdResult};
use crate::engine::journal::{Journal, Mark};
use crate::engine::keyspace::{Listeners, Waiter};

/// Nothing else runs while this exists, so only it can change what all shards depend on.
#[repr(transparent)]
pub struct AllShards<'a>(ServerCtx<'a>);

/// What an exclusive task or a mark will give. It never comes if the server stops first.
pub struct Answer<T>(pub(super) oneshot::Receiver<T>);

impl<T> Future for Answer<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<T> {
        ready!(Pin::new(&mut self.0).poll(context)).map_or(Poll::Pending, Poll::Ready)
    }
}

impl<'a> ServerCtx<'a> {
    /// The one way to an [`AllShards`].
    #[expect(unsafe_code, reason = "the wrapper must be the same context, not a copy")]
    pub fn all_shards(&mut self) -> CmdResult<&mut AllShards<'a>> {
        if self.db.shards().len() != self.db.shard_map().count() {
            return Err(CmdError::NotHeld);
        }
        // SAFETY: `AllShards` is a transparent wrapper of this type, and the borrow is handed on.
        Ok(unsafe { &mut *std::ptr::from_mut(self).cast() })
    }
}

impl<'a> AllShards<'a> {
    /// Publishes a changed copy of the basis, so that rounds already in the log are planned again.
    /// The row must be `alone`.
    pub fn change_basis(&mut self, change: impl FnOnce(&mut Basis)) {
        let mut basis = Basis { version: self.basis.version + 1, ..self.basis.clone() };
        change(&mut basis);
        let (basis, successors) = self.successors.keep(basis);
        self.0.db.effects.journal_on |= basis.keeps_journal() && !self.basis.keeps_journal();
        if basis.config.replicaof.is_some() != self.config.replicaof.is_some() {
            self.host.on_role_changed(&basis.config);
        }
        (self.0.basis, self.0.config, self.0.successors) = (basis, &basis.config, successors);
        self.db.adopt(basis);
        self.server.basis.publish(basis.clone());
    }

    pub fn change_control(&mut self, change: impl FnOnce(&mut Control)) {
        self.change_basis(|basis| change(Arc::make_mut(&mut basis.control)));
    }

    pub fn change_mode(&mut self, change: impl FnOnce(&mut Mode)) {
        self.change_basis(|basis| change(&mut basis.mode));
    }

    /// Has `act` run in the commit stage, at this command's place in the journal.
    pub fn mark<T: Send + 'static>(
        &mut self,
        act: impl FnOnce(&Journal) -> T + Send + Sync + 'static,
    ) -> Answer<T> {
        let (sender, receiver) = oneshot::channel();
        self.db.effects.mark(Mark(Box::new(move |journal| _ = sender.send(act(journal)))));
        Answer(receiver)
    }

    /// As [`ServerCtx::change_listeners`], which here cannot be refused.
    pub fn edit_listeners(&mut self, edit: impl FnOnce(&mut Self, &mut Listeners)) {
        let mut listeners = Listeners::clone(&self.listeners());
        edit(self, &mut listeners);
        self.replace_listeners(listeners);
    }

    /// In all databases.
    pub fn key_count(&mut self) -> usize {
        self.db.shards().iter().map(|shard| shard.key_count()).sum()
    }

    /// The numbers of the databases that have keys.
    pub fn databases_with_keys(&mut self) -> BTreeSet<usize> {
        let all = self.db.shards().iter().flat_map(|shard| shard.databases_in_use());
        all.filter(|(_, database)| !database.keys.is_empty()).map(|(db, _)| db).collect()
    }

    /// How many changes there have ever been.
    pub fn changes(&mut self) -> u64 {
        self.db.shards().iter().map(|shard| shard.key_tally.changes).sum()
    }

    /// Every blocked command.
    pub fn waiters(&mut self) -> Vec<Arc<Waiter>> {
        let shards = self.db.shards().iter();
        shards.flat_map(|shard| shard.observers.waiters.by_client.values().cloned()).collect()
    }
}

impl<'a> Deref for AllShards<'a> {
    type Target = ServerCtx<'a>;

    fn deref(&self) -> &ServerCtx<'a> {
        &self.0
    }
}

impl<'a> DerefMut for AllShards<'a> {
    fn deref_mut(&mut self) -> &mut ServerCtx<'a> {
        &mut self.0
    }
}
