//! Every way in which a command can change a value, drawn at random.

use fastrand::Rng;
use slotwise::base::UnixMillis;
use slotwise::protocol::resp::OwnedArgs;
use slotwise::storage::table::{Entry, Kind};
use slotwise::storage::types::bloom::{Bloom, Filter, Settings};
use slotwise::storage::types::hyperloglog::HyperLogLog;
use slotwise::storage::types::stream::*;
use slotwise::storage::types::*;

#[derive(Debug, Clone, Copy)]
pub enum Shape {
    List,
    Hash,
    Set,
    SortedSet,
    Stream,
    String,
    Sketch,
    Bloom,
}

pub const SHAPES: [Shape; 8] = {
    use Shape::*;
    [List, Hash, Set, SortedSet, Stream, String, Sketch, Bloom]
};
pub const PACKED: PackedLimits = PackedLimits { entries: 16, string_len: 64 };
pub const SETS: SetLimits = SetLimits { integers: 16, packed: PACKED };

pub fn empty(shape: Shape) -> Entry {
    match shape {
        Shape::List => List::empty(b"key"),
        Shape::Hash => Hash::empty(b"key"),
        Shape::Set => Set::empty(b"key"),
        Shape::SortedSet => SortedSet::empty(b"key"),
        Shape::Stream => Stream::empty(b"key"),
        Shape::String => Str::empty(b"key"),
        Shape::Sketch => HyperLogLog::entry(b"key"),
        Shape::Bloom => {
            let settings = Settings { error_rate: 0.01, capacity: 50, expansion: 2, scales: true };
            Filter::new(settings).unwrap().into_entry(b"key")
        }
    }
}

/// Checks that look-ups find all that a walk does.
pub fn audit(entry: &Entry) {
    if entry.is(Kind::List) {
        let list = List::view(entry);
        let mut all = Vec::new();
        list.for_each(|element| all.push(element.to_vec()));
        let is_placed = |(index, element)| list.get(End::Head, index).as_ref() == Some(element);
        assert!(all.iter().enumerate().step_by(3).all(is_placed));
        assert_eq!(all.len(), list.len());
    } else if entry.is(Kind::Hash) {
        let hash = Hash::view(entry);
        assert!(hash.iter().all(|field| hash.field(field.name).is_some()));
        let earliest = hash.iter().filter_map(|field| field.deadline).min();
        assert!(hash.earliest_deadline() <= earliest);
        assert_eq!(hash.earliest_deadline().is_some(), earliest.is_some());
        assert_eq!(hash.iter().count(), hash.len());
    } else if entry.is(Kind::Set) {
        let set = Set::view(entry);
        assert_eq!(set.iter().filter(|member| set.contains(member)).count(), set.len());
    } else if entry.is(Kind::SortedSet) {
        let set = SortedSet::view(entry);
        assert!(set.iter().enumerate().all(|(rank, it)| set.rank(it.0) == Some((rank, it.1))));
    }
}

#[derive(Clone)]
pub struct Editor {
    pub rng: Rng,
    /// The share of edits that add something, in percent.
    pub growth: u8,
    now: UnixMillis,
}

impl Editor {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), growth: 60, now: UnixMillis(1000) }
    }

    pub fn edit(&mut self, entry: &mut Entry) {
        self.now.0 += self.rng.i64(0..20);
        let grows = self.rng.u8(..100) < self.growth;
        match entry.kind() {
            Kind::List => self.edit_list(List::view_mut(entry), grows),
            Kind::Hash => self.edit_hash(Hash::view_mut(entry), grows),
            Kind::Set => match (Set::view_mut(entry), grows) {
                (set, true) => _ = set.insert(&self.name(), SETS),
                (set, false) => _ = set.remove(&self.name()),
            },
            Kind::SortedSet => self.edit_sorted_set(SortedSet::view_mut(entry), grows),
            Kind::Stream if self.rng.bool() => self.edit_group(Stream::view_mut(entry)),
            Kind::Stream => self.edit_stream(Stream::view_mut(entry), grows),
            Kind::Bloom => {
                let filter = Bloom::view_mut(entry).filter_mut();
                match self.rng.u8(..50) {
                    0 => _ = filter.load_piece(self.rng.usize(..filter.bytes()), &self.text()),
                    _ => _ = filter.insert(&self.name()).unwrap(),
                }
            }
            _ => match HyperLogLog::of_mut(Str::view_mut(entry)) {
                Some(sketch) if self.rng.u8(..100) == 0 => _ = sketch.refresh_count().unwrap(),
                Some(sketch) => _ = sketch.add(&self.rng.u64(..).to_le_bytes(), 3000).unwrap(),
                None => self.edit_string(Str::view_mut(entry), grows),
            },
        }
    }

    fn name(&mut self) -> Vec<u8> {
        self.rng.u32(..4000).to_string().into()
    }

    fn text(&mut self) -> Vec<u8> {
        let len = if self.rng.u8(..100) == 0 { 300 } else { self.rng.usize(..3) };
        vec![self.rng.u8(b'0'..b'4'); len]
    }

    fn edit_list(&mut self, list: &mut List, grows: bool) {
        // A list keeps the depth that it had when it became large.
        let limit = ListLimit { fill: 6, compress_depth: self.rng.u32(..3) };
        let end = [End::Head, End::Tail][self.rng.usize(..2)];
        let text = if self.rng.u8(..200) == 0 { vec![b'x'; 9000] } else { self.text() };
        let (texts, index) = (std::iter::once(&text[..]), self.rng.usize(..list.len().max(1)));
        match (self.rng.u8(..10), grows) {
            (..6, true) => return list.push(end, texts, limit),
            _ if list.is_empty() => return,
            (6, true) => {
                list.make_room(texts, limit);
                list.replace(index, &text);
            }
            (_, true) => {
                list.make_room(texts, limit);
                list.insert_beside(index, end, &text);
            }
            (0, false) => list.cut(end, list.len().min(self.rng.usize(..20))),
            (1..4, false) => _ = list.remove_equal(&text, end, self.rng.usize(1..4)),
            (_, false) => list.cut(end, 1),
        }
        list.pack_if_small(limit);
    }

    fn edit_hash(&mut self, hash: &mut Hash, grows: bool) {
        let (name, value) = (&self.name(), &self.text());
        let deadline = UnixMillis(self.now.0 + self.rng.i64(0..40_000));
        let deadline = (self.rng.u8(..3) == 0).then_some(deadline);
        match self.rng.u8(..100) {
            0 => hash.remove_expired(self.now, &mut { usize::MAX }, |_| {}),
            1..10 => hash.set_deadline(name, deadline),
            _ if grows => _ = hash.set(Field { name, value, deadline }, PACKED),
            _ => _ = hash.remove(name),
        }
    }

    fn edit_sorted_set(&mut self, set: &mut SortedSet, grows: bool) {
        let (name, score) = (self.name(), self.rng.i16(-9..500).into());
        let start = self.rng.usize(..=set.len());
        match self.rng.u8(..10) {
            _ if grows => set.update(&name, PACKED, |_| Some(score)),
            0 => set.remove_ranks(start..set.len().min(start + self.rng.usize(..12))),
            _ => _ = set.remove(&name),
        }
    }

    fn edit_string(&mut self, string: &mut Str, grows: bool) {
        let (text, at) = (self.text(), self.rng.usize(..=string.len()));
        match self.rng.u16(..1000) {
            0 if !grows => string.set(&vec![1; self.rng.usize(..20_000)]),
            1..10 if grows => string.grow_to(string.len() + self.rng.usize(..3000)),
            10..20 => string.edit(at..string.len()).reverse(),
            20..200 => string.append(&text),
            _ => string.edit(at..string.len().min(at + 9)).fill(self.rng.u8(..)),
        }
        assert_eq!(string.shared().is_some(), string.is_shared());
    }

    /// One that is near an entry of the stream.
    fn id(&mut self, log: &Log) -> Id {
        let from = Id { ms: self.rng.u64(log.first_id().ms..=log.last_id.ms), seq: 0 };
        log.iter_from(from).next().map_or(from, |message| message.id)
    }

    fn edit_stream(&mut self, stream: &mut Contents, grows: bool) {
        let (id, letter) = (self.id(stream.log()), [self.rng.u8(b'a'..b'd')]);
        let references = [References::Keep, References::Delete, References::Respect];
        let references = references[self.rng.usize(..3)];
        let Log { last_id, max_deleted_id, entries_added, .. } = *stream.log();
        match self.rng.u8(..100) {
            0 => _ = stream.remove_group(&letter),
            1..6 if stream.groups().get(&letter[..]).is_none() => {
                stream.add_group(letter.into(), Group::starting_at(id, None));
            }
            6 => stream.set_retention(Retention { seconds: 2, tokens: self.rng.u32(1..20) }),
            7 => {
                let top = stream.log().last().map_or(last_id, |message| message.id);
                stream.set_ids(top, max_deleted_id.min(top), entries_added + 1);
            }
            _ if grows => {
                let id = Id { ms: last_id.ms.max(self.now.0 as u64 - 50) + 1, seq: 0 };
                let pairs: OwnedArgs = [&letter[..], &self.text()].into_iter().collect();
                stream.push(id, pairs.args(), NodeLimits { entries: 5, bytes: 500 });
                let token = [self.rng.u8(..40)];
                match stream.find_token(&letter, &token, self.now) {
                    Some(_) => stream.count_duplicate(),
                    None => stream.record_token(&letter, &token, id),
                }
            }
            8..70 => {
                _ = stream.release(id, references, &mut Removals::default()) && stream.remove(id);
            }
            _ => {
                let most = stream.log().len().saturating_sub(self.rng.usize(..8));
                let (threshold, approximate) = (Threshold::MaxLen(most), self.rng.bool());
                let trim = Trim { threshold, approximate, limit: 40 };
                stream.trim(trim, references, &mut Removals::default());
            }
        }
    }

    fn edit_group(&mut self, stream: &mut Contents) {
        let (id, name) = (self.id(stream.log()), [self.rng.u8(b'a'..b'd')]);
        let Some((log, mut group)) = stream.group_mut(&name) else { return };
        let consumer = [self.rng.u8(..5)];
        match self.rng.u8(..100) {
            0 => _ = group.remove_consumer(&consumer),
            1 => group.set_position(id, Some(3)),
            2..10 => group.assign(id, None, UnixMillis(0), 2),
            10..40 => {
                let next = group.pending_from(id, None).next().map_or(id, |(id, _)| id);
                group.acknowledge(next);
            }
            _ => {
                let (consumer, _) = group.touch_consumer(&consumer, self.now);
                group.advance(id, log);
                group.assign(id, Some(&consumer), self.now, self.rng.i64(1..5));
                group.note_activity(&consumer, self.now);
            }
        }
    }
}
