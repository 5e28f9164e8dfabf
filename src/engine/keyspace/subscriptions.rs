//! Who subscribes to what.

use std::sync::Arc;

use rpds::{RedBlackTreeMapSync, RedBlackTreeSetSync};

use super::{Audience, Effects, Recipient, registration_bytes};
use crate::base::glob::{Glob, TooComplex};
use crate::base::hash::{self, PersistentMap};
use crate::protocol::resp::{Protocol, Replies};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    Channel,
    Pattern,
    ShardChannel,
}

impl Topic {
    pub const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::ShardChannel];
}

type Name = Arc<[u8]>;

/// A copy is cheap, and stays as it was while the original changes.
#[derive(Clone)]
pub struct Subscriptions {
    /// By topic, then name.
    audiences: [PersistentMap<Name, Audience>; 3],
    /// Each pattern, compiled.
    globs: RedBlackTreeMapSync<Name, Glob>,
    by_client: PersistentMap<u64, Subscriber>,
}

#[derive(Clone, Default)]
struct Subscriber {
    /// By topic.
    names: [RedBlackTreeSetSync<Name>; 3],
    /// About what they take.
    bytes: usize,
}

impl Default for Subscriptions {
    fn default() -> Self {
        Self {
            audiences: Topic::ALL.map(|_| hash::persistent_map()),
            globs: RedBlackTreeMapSync::default(),
            by_client: hash::persistent_map(),
        }
    }
}

impl Subscriptions {
    pub fn subscribe(
        &mut self,
        client: Recipient,
        topic: Topic,
        name: &[u8],
    ) -> Result<(), TooComplex> {
        let audiences = &mut self.audiences[topic as usize];
        let name = match audiences.get_key_value(name) {
            Some((_, audience)) if audience.contains(client) => return Ok(()),
            Some((known, _)) => Arc::clone(known),
            None => {
                let name = Name::from(name);
                if topic == Topic::Pattern {
                    self.globs.insert_mut(Arc::clone(&name), Glob::new(&name)?);
                }
                audiences.insert_mut(Arc::clone(&name), Audience::default());
                name
            }
        };
        audiences.get_mut(&name).into_iter().for_each(|audience| audience.insert(client));
        if !self.by_client.contains_key(&client.id) {
            self.by_client.insert_mut(client.id, Subscriber::default());
        }
        if let Some(own) = self.by_client.get_mut(&client.id) {
            own.bytes += registration_bytes(&name);
            own.names[topic as usize].insert_mut(name);
        }
        Ok(())
    }

    pub fn unsubscribe(&mut self, client: Recipient, topic: Topic, name: &[u8]) {
        let Some(own) = self.by_client.get_mut(&client.id) else { return };
        if !own.names[topic as usize].remove_mut(name) {
            return;
        }
        own.bytes -= registration_bytes(name);
        if own.names.iter().all(RedBlackTreeSetSync::is_empty) {
            self.by_client.remove_mut(&client.id);
        }
        self.leave_audience(client, topic, name);
    }

    pub fn forget(&mut self, client: Recipient) {
        let Some(own) = self.by_client.get(&client.id).cloned() else { return };
        self.by_client.remove_mut(&client.id);
        for (topic, names) in Topic::ALL.into_iter().zip(&own.names) {
            names.iter().for_each(|name| self.leave_audience(client, topic, name));
        }
    }

    /// The client is a member.
    fn leave_audience(&mut self, client: Recipient, topic: Topic, name: &[u8]) {
        let audiences = &mut self.audiences[topic as usize];
        if audiences.get(name).is_some_and(|audience| audience.members().len() > 1) {
            return audiences.get_mut(name).into_iter().for_each(|all| all.remove(client));
        }
        audiences.remove_mut(name);
        if topic == Topic::Pattern {
            self.globs.remove_mut(name);
        }
    }

    pub fn names_of(&self, client: Recipient, topic: Topic) -> Vec<Name> {
        let own = self.by_client.get(&client.id);
        own.into_iter().flat_map(|own| &own.names[topic as usize]).cloned().collect()
    }

    /// How many subscriptions a client has, by topic.
    pub fn counts_of(&self, client: Recipient) -> [usize; 3] {
        let own = self.by_client.get(&client.id);
        own.map_or([0; 3], |own| own.names.each_ref().map(RedBlackTreeSetSync::size))
    }

    pub fn memory_usage_of(&self, client: Recipient) -> usize {
        self.by_client.get(&client.id).map_or(0, |own| own.bytes)
    }

    pub fn client_count(&self) -> usize {
        self.by_client.size()
    }

    /// The names that have subscribers.
    pub fn names(&self, topic: Topic) -> impl ExactSizeIterator<Item = &[u8]> {
        self.audiences[topic as usize].keys().map(|name| &**name)
    }

    pub fn audience(&self, topic: Topic, name: &[u8]) -> Option<&Audience> {
        self.audiences[topic as usize].get(name)
    }

    /// Sends a message to a channel or a shard channel, and says how many times it is received.
    pub fn publish(
        &self,
        topic: Topic,
        channel: &[u8],
        message: &[u8],
        effects: &mut Effects,
    ) -> usize {
        let mut send = |audience: &Audience, words: &[&[u8]]| {
            let mut push = Replies::default();
            push.switch_to(Protocol::Resp3);
            push.push(words.len());
            words.iter().for_each(|word| push.bulk(word));
            effects.broadcast(audience.clone(), push.into_bytes());
            audience.members().len()
        };
        let kind: &[u8] = if topic == Topic::ShardChannel { b"smessage" } else { b"message" };
        let mut receivers =
            self.audience(topic, channel).map_or(0, |all| send(all, &[kind, channel, message]));
        if topic == Topic::Channel && !self.globs.is_empty() {
            for (pattern, _) in self.globs.iter().filter(|(_, glob)| glob.matches(channel)) {
                let audience = &self.audiences[Topic::Pattern as usize][pattern];
                receivers += send(audience, &[b"pmessage", pattern, channel, message]);
            }
        }
        receivers
    }
}
