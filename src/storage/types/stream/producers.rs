//! What producers have lately added, so that a repeated `XADD` adds nothing.

use std::collections::VecDeque;

use super::{Id, Name, OrderedMap};
use crate::base::UnixMillis;
use crate::storage::table::Undo;

const SWEEP_INTERVAL_MILLIS: i64 = 1000;

/// How long, and how many of each producer's tokens are remembered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Retention {
    pub seconds: u32,
    pub tokens: u32,
}

impl Retention {
    fn keeps(self, id: Id, now: UnixMillis) -> bool {
        id.ms.saturating_add(u64::from(self.seconds) * 1000) > now.0 as u64
    }
}

/// How to take back a change to the tokens. A name is that of a producer.
pub(super) enum ProducerStep {
    Recorded(Name),
    Forgot(Name, (Name, Id)),
    ForgotAll(Box<Producers>),
}

#[derive(Clone, Default)]
struct Producer {
    ids: OrderedMap<Name, Id>,
    oldest_first: VecDeque<(Name, Id)>,
}

impl Producer {
    fn forget_while<B, S: From<ProducerStep>>(
        &mut self,
        name: &Name,
        undo: &mut Undo<B, S>,
        is_stale: impl Fn(usize, Id) -> bool,
    ) {
        while let Some((token, id)) = self.oldest_first.front()
            && is_stale(self.ids.len(), *id)
        {
            self.ids.remove(token);
            undo.note_holding(|| {
                (ProducerStep::Forgot(name.clone(), (token.clone(), *id)).into(), token.len())
            });
            self.oldest_first.pop_front();
        }
    }
}

#[derive(Clone, Default)]
pub struct Producers {
    by_name: OrderedMap<Name, Producer>,
    swept_at: UnixMillis,
    retention: Retention,
    pub added: usize,
    pub duplicates: usize,
}

impl Producers {
    pub fn retention(&self) -> Retention {
        self.retention
    }

    /// Forgets every token, and gives what it was before.
    pub(super) fn set_retention(&mut self, retention: Retention) -> Self {
        std::mem::replace(self, Self { retention, ..self.counters() })
    }

    /// The same, with no tokens.
    pub(super) fn counters(&self) -> Self {
        Self { by_name: OrderedMap::default(), ..*self }
    }

    pub(super) fn set_counters(&mut self, counters: Self) {
        *self = Self { by_name: std::mem::take(&mut self.by_name), ..counters };
    }

    /// It need not restore the counters. A producer with no tokens is as good as none.
    pub(super) fn take_back(&mut self, step: ProducerStep) {
        match step {
            ProducerStep::Recorded(name) => {
                let (_, producer) = self.existing_or_new(&name);
                producer.oldest_first.pop_back().and_then(|(token, _)| producer.ids.remove(&token));
            }
            ProducerStep::Forgot(name, (token, id)) => {
                let (_, producer) = self.existing_or_new(&name);
                producer.ids.insert(token.clone(), id);
                producer.oldest_first.push_front((token, id));
            }
            ProducerStep::ForgotAll(old) => *self = *old,
        }
    }

    fn existing_or_new(&mut self, name: &[u8]) -> (&Name, &mut Producer) {
        if self.by_name.get(name).is_none() {
            self.by_name.insert(name.into(), Producer::default());
        }
        self.by_name.pair_mut(name).expect("the producer has just been added")
    }

    pub(super) fn find<B, S: From<ProducerStep>>(
        &mut self,
        producer: &[u8],
        token: &[u8],
        now: UnixMillis,
        undo: &mut Undo<B, S>,
    ) -> Option<Id> {
        if now.0 - self.swept_at.0 >= SWEEP_INTERVAL_MILLIS {
            self.sweep(now, undo);
        }
        self.by_name.get(producer)?.ids.get(token).copied()
    }

    /// [`Self::find`] has not found the token.
    pub(super) fn record<B, S: From<ProducerStep>>(
        &mut self,
        name: &[u8],
        token: &[u8],
        id: Id,
        undo: &mut Undo<B, S>,
    ) {
        let most = self.retention.tokens as usize;
        let (name, producer) = self.existing_or_new(name);
        undo.note(|| ProducerStep::Recorded(name.clone()).into());
        let token = Name::from(token);
        producer.ids.insert(token.clone(), id);
        producer.oldest_first.push_back((token, id));
        producer.forget_while(name, undo, |len, _| len > most);
        self.added += 1;
    }

    /// Each producer that has tokens, with those from the oldest on.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&Name, &VecDeque<(Name, Id)>)> {
        let all = self.by_name.iter().map(|(name, producer)| (name, &producer.oldest_first));
        all.filter(|(_, tokens)| !tokens.is_empty())
    }

    /// Adds what [`Self::iter`] gave. False if the producer or a token is there twice.
    pub(super) fn restore(&mut self, name: &[u8], tokens: Vec<(Name, Id)>) -> bool {
        let mut ids = OrderedMap::default();
        tokens.iter().all(|(token, id)| ids.insert(token.clone(), *id).is_none())
            && (self.by_name.insert(name.into(), Producer { ids, oldest_first: tokens.into() }))
                .is_none()
    }

    /// How many producers and tokens are remembered.
    pub fn tracked(&self, now: UnixMillis) -> (usize, usize) {
        let counts = self.by_name.iter().map(|(_, producer)| {
            let tokens = producer.oldest_first.iter();
            tokens.skip_while(|(_, id)| !self.retention.keeps(*id, now)).count()
        });
        counts.fold((0, 0), |(producers, all), own| (producers + own.min(1), all + own))
    }

    fn sweep<B, S: From<ProducerStep>>(&mut self, now: UnixMillis, undo: &mut Undo<B, S>) {
        self.swept_at = now;
        for (name, producer) in self.by_name.iter_mut() {
            producer.forget_while(name, undo, |_, id| !self.retention.keeps(id, now));
        }
        let idle = self.by_name.iter().filter(|(_, producer)| producer.ids.is_empty());
        for name in idle.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.by_name.remove(&name);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub(super) fn memory_usage(&self) -> usize {
        self.by_name.memory_usage_with(|(name, producer)| {
            let queue = producer.oldest_first.capacity() * size_of::<(Name, Id)>();
            name.len() + queue + producer.ids.memory_usage_with(|(token, _)| 16 + token.len())
        })
    }

    pub(super) fn free_some(&mut self, budget: &mut usize) -> bool {
        self.by_name.free_some(budget, |producer, budget| {
            producer.oldest_first.clear();
            producer.ids.free_some(budget, |_, _| true)
        })
    }
}
