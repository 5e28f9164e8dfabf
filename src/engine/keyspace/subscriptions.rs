//! Who subscribes to what.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Effects, Recipient};
use crate::base::glob::{Glob, TooComplex};
use crate::base::hash::Map;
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

/// Connections, sorted by core and then by id. A message shares the list instead of copying it.
#[derive(Debug, Clone, Default)]
pub struct Audience(Arc<Vec<Recipient>>);

impl Audience {
    pub fn members(&self) -> &[Recipient] {
        &self.0
    }

    /// Whether it is new.
    pub fn insert(&mut self, member: Recipient) -> bool {
        self.search(member).map_err(|at| Arc::make_mut(&mut self.0).insert(at, member)).is_err()
    }

    pub fn remove(&mut self, member: Recipient) {
        _ = self.search(member).map(|at| Arc::make_mut(&mut self.0).remove(at));
    }

    fn search(&self, member: Recipient) -> Result<usize, usize> {
        self.0.binary_search_by_key(&(member.core, member.id), |one| (one.core, one.id))
    }
}

#[derive(Default)]
pub struct Subscriptions {
    /// By topic, then name.
    audiences: [Map<Box<[u8]>, Audience>; 3],
    /// Each pattern, compiled.
    globs: Map<Box<[u8]>, Glob>,
    /// By client id, then topic.
    by_client: Map<u64, [BTreeSet<Box<[u8]>>; 3]>,
    /// By client id, about what its subscriptions take.
    bytes: Map<u64, usize>,
}

impl Subscriptions {
    pub fn subscribe(
        &mut self,
        client: Recipient,
        topic: Topic,
        name: &[u8],
    ) -> Result<(), TooComplex> {
        if topic == Topic::Pattern && !self.globs.contains_key(name) {
            self.globs.insert(name.into(), Glob::new(name)?);
        }
        if self.audiences[topic as usize].entry(name.into()).or_default().insert(client) {
            self.by_client.entry(client.id).or_default()[topic as usize].insert(name.into());
            *self.bytes.entry(client.id).or_default() += super::registration_bytes(name);
        }
        Ok(())
    }

    pub fn unsubscribe(&mut self, client: Recipient, topic: Topic, name: &[u8]) {
        let Some(own) = self.by_client.get_mut(&client.id) else { return };
        if own[topic as usize].remove(name) {
            *self.bytes.entry(client.id).or_default() -= super::registration_bytes(name);
        }
        if own.iter().all(BTreeSet::is_empty) {
            self.by_client.remove(&client.id);
            self.bytes.remove(&client.id);
        }
        let audiences = &mut self.audiences[topic as usize];
        if let Some(audience) = audiences.get_mut(name) {
            audience.remove(client);
            if audience.members().is_empty() {
                audiences.remove(name);
                if topic == Topic::Pattern {
                    self.globs.remove(name);
                }
            }
        }
    }

    pub fn forget(&mut self, client: Recipient) {
        for topic in Topic::ALL {
            for name in self.names_of(client, topic) {
                self.unsubscribe(client, topic, &name);
            }
        }
    }

    pub fn names_of(&self, client: Recipient, topic: Topic) -> Vec<Box<[u8]>> {
        let own = self.by_client.get(&client.id);
        own.into_iter().flat_map(|own| own[topic as usize].clone()).collect()
    }

    /// How many subscriptions a client has, by topic.
    pub fn counts_of(&self, client: Recipient) -> [usize; 3] {
        self.by_client.get(&client.id).map_or([0; 3], |own| own.each_ref().map(BTreeSet::len))
    }

    pub fn memory_usage_of(&self, client: Recipient) -> usize {
        self.bytes.get(&client.id).copied().unwrap_or(0)
    }

    pub fn client_count(&self) -> usize {
        self.by_client.len()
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
        if topic == Topic::Channel {
            for (pattern, _) in self.globs.iter().filter(|(_, glob)| glob.matches(channel)) {
                let audience = &self.audiences[Topic::Pattern as usize][pattern];
                receivers += send(audience, &[b"pmessage", pattern, channel, message]);
            }
        }
        receivers
    }
}
