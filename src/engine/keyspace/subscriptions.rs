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

impl Subscriber {
    fn counts(&self) -> [usize; 3] {
        self.names.each_ref().map(RedBlackTreeSetSync::size)
    }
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
    /// `confirm` is given each name, with [`Self::counts_of`] the client once that is added.
    pub fn subscribe<'n>(
        &mut self,
        (client, topic): (Recipient, Topic),
        names: impl IntoIterator<Item = &'n [u8]>,
        mut confirm: impl FnMut(&[u8], [usize; 3]),
    ) -> Result<(), TooComplex> {
        let (audiences, alone) = (&mut self.audiences[topic as usize], Audience::of(client));
        let mut own = self.by_client.get(&client.id).cloned().unwrap_or_default();
        for name in names {
            let added = match audiences.get_key_value(name) {
                Some((_, audience)) if audience.contains(client) => None,
                Some((known, audience)) => Some((Arc::clone(known), audience.with(client))),
                None => {
                    let name = Name::from(name);
                    if topic == Topic::Pattern {
                        self.globs.insert_mut(Arc::clone(&name), Glob::new(&name)?);
                    }
                    Some((name, alone.clone()))
                }
            };
            if let Some((name, audience)) = added {
                own.bytes += registration_bytes(&name);
                own.names[topic as usize].insert_mut(Arc::clone(&name));
                audiences.insert_mut(name, audience);
            }
            confirm(name, own.counts());
        }
        self.store(client, own);
        Ok(())
    }

    /// `confirm` is as for [`Self::subscribe`].
    pub fn unsubscribe<'n>(
        &mut self,
        (client, topic): (Recipient, Topic),
        names: impl IntoIterator<Item = &'n [u8]>,
        mut confirm: impl FnMut(&[u8], [usize; 3]),
    ) {
        let mut own = self.by_client.get(&client.id).cloned().unwrap_or_default();
        for name in names {
            if own.names[topic as usize].remove_mut(name) {
                own.bytes -= registration_bytes(name);
                self.leave_audience(client, topic, name);
            }
            confirm(name, own.counts());
        }
        self.store(client, own);
    }

    /// As [`Self::unsubscribe`], for all the names that the client has.
    pub fn unsubscribe_all(
        &mut self,
        (client, topic): (Recipient, Topic),
        mut confirm: impl FnMut(&[u8], [usize; 3]),
    ) {
        let Some(mut own) = self.by_client.get(&client.id).cloned() else { return };
        let mut counts = own.counts();
        for name in &std::mem::take(&mut own.names[topic as usize]) {
            own.bytes -= registration_bytes(name);
            self.leave_audience(client, topic, name);
            counts[topic as usize] -= 1;
            confirm(name, counts);
        }
        self.store(client, own);
    }

    fn store(&mut self, client: Recipient, own: Subscriber) {
        if own.counts() == [0; 3] {
            self.by_client.remove_mut(&client.id);
        } else {
            self.by_client.insert_mut(client.id, own);
        }
    }

    pub fn forget(&mut self, client: Recipient) {
        Topic::ALL.into_iter().for_each(|topic| self.unsubscribe_all((client, topic), |_, _| {}));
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
        self.by_client.get(&client.id).map_or([0; 3], Subscriber::counts)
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
