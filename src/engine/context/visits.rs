//! What a command can do that visits the shards: change the listeners, or read a survey.
//!
//! In a transaction or a script such a command holds every shard instead, and its handler is the same.

use std::sync::Arc;

use super::Visit;
use super::server::ServerCtx;
use crate::base::fault::{Fault, injected};
use crate::engine::error::CmdResult;
use crate::engine::keyspace::{Listeners, Subjects, Survey, Topic};
use crate::protocol::resp::Args;

/// What a job does with a survey, on the last shard.
pub type SurveyTask = Box<dyn FnOnce(&mut ServerCtx, Survey) + Send>;

impl ServerCtx<'_> {
    /// As of this place in the order. Without a shard, they are the newest.
    pub fn listeners(&mut self) -> Arc<Listeners> {
        match self.db.shards().first() {
            Some(shard) => Arc::clone(shard.observers.listeners()),
            None => self.server.listeners.read(),
        }
    }

    /// Sends a message, and says how many times it is received. The command must have a shard.
    pub fn publish(&mut self, topic: Topic, channel: &[u8], message: &[u8]) -> usize {
        let newest = injected(Fault::ListenersReadAhead).then(|| self.server.listeners.read());
        let (shards, effects) = self.db.shards_and_effects();
        let listeners = newest.as_ref().unwrap_or(shards[0].observers.listeners());
        listeners.subscriptions.publish(topic, channel, message, effects)
    }

    /// For a row with [`Visit::Change`]. If `change` fails, they stay as they were.
    pub fn change_listeners<T>(
        &mut self,
        change: impl FnOnce(&mut Self, &mut Listeners) -> CmdResult<T>,
    ) -> CmdResult<T> {
        if !self.is_first_visitor {
            self.all_shards()?;
        }
        let mut listeners = Listeners::clone(&self.listeners());
        let outcome = change(self, &mut listeners)?;
        self.replace_listeners(listeners);
        Ok(outcome)
    }

    /// Every shard that is not held must adopt them at this place in the order.
    pub(in crate::engine) fn replace_listeners(&mut self, listeners: Listeners) {
        let listeners = Arc::new(listeners);
        self.db.adopt_listeners(&listeners);
        self.server.listeners.publish(listeners);
    }

    /// What the row's [`Visit::Survey`] asks for.
    pub fn survey(&mut self, args: Args) -> CmdResult<Survey> {
        if let Some(survey) = self.gathered.take() {
            return Ok(*survey);
        }
        let subjects = match self.row().visit {
            Some(Visit::Survey(subjects)) => subjects(args),
            _ => Subjects::empty(),
        };
        if subjects.is_empty() {
            return Ok(Survey::default());
        }
        let (now, shards) = (self.db.now(), self.all_shards()?.db.shards().iter_mut());
        Ok(Survey(shards.map(|shard| shard.report(subjects, now)).collect()))
    }
}
