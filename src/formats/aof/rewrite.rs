//! The commands that build a key from nothing, for `aof-use-rdb-preamble no`.

use std::collections::BTreeSet;

use crate::base::double;
use crate::formats::rdb::Options;
use crate::protocol::resp::client::{write_header, write_word};
use crate::storage::heap::ExemptBytes;
use crate::storage::table::{Entry, Kind};
use crate::storage::types::bloom::{Bloom, Filter};
use crate::storage::types::stream::{Group, Id, Log, Parts, Retention, Stream};
use crate::storage::types::{Hash, List, Set, SortedSet, Str, Value};

const ELEMENTS_PER_COMMAND: usize = 64;
/// A command takes no further element past this size, so that it stays within a request's limit.
const COMMAND_SIZE: usize = 1 << 20;
const SPILL_LEN: usize = 256 * 1024;
/// More than a word's header and line ends can take.
const WORD_FRAME_LEN: usize = 32;

pub fn write_entry_as_commands(out: &mut Vec<u8>, entry: &Entry, options: &Options) {
    write_entry_as_commands_with(out, entry, options, |_| {});
}

/// Between commands, and within a long word, `spill` is offered `out` whenever that has 256 KB or
/// more, and may take the bytes away.
pub fn write_entry_as_commands_with(
    out: &mut Vec<u8>,
    entry: &Entry,
    options: &Options,
    mut spill: impl FnMut(&mut Vec<u8>),
) {
    let (key, mut digits) = (entry.key(), itoa::Buffer::new());
    let mut script = Script { out, key, spill: &mut spill };
    match entry.kind() {
        Kind::String => script.command("SET", &[Str::view(entry).bytes()]),
        Kind::List => script.batches("RPUSH", List::view(entry).iter(), |element, words| {
            words.push(element.text(&mut digits));
        }),
        Kind::Set => script.batches("SADD", Set::view(entry).iter(), |it, words| words.push(&it)),
        Kind::SortedSet => {
            // A set keeps the sign of -0 only once it is large, so those members come last.
            let pairs = |last| {
                let is_last = |score: f64| score == 0.0 && score.is_sign_negative();
                SortedSet::view(entry).iter().filter(move |(_, score)| is_last(*score) == last)
            };
            script.batches("ZADD", pairs(false).chain(pairs(true)), |(member, score), words| {
                words.push(double::Text::of(score).as_bytes());
                words.push(member);
            });
        }
        Kind::Hash => script.hash(Hash::view(entry)),
        Kind::Stream => script.stream(Stream::view(entry), options.retention),
        Kind::Bloom => script.bloom(Bloom::view(entry).filter()),
    }
    if let Some(deadline) = entry.deadline() {
        script.command("PEXPIREAT", &[digits.format(deadline.0).as_bytes()]);
    }
}

/// The arguments of a command, while their number is unknown.
#[derive(Default)]
struct Words {
    bytes: ExemptBytes,
    count: usize,
}

impl Words {
    fn push(&mut self, word: &[u8]) {
        write_word(self.bytes.room_for(word.len() + WORD_FRAME_LEN), word);
        self.count += 1;
    }
}

/// The commands on one key.
struct Script<'a> {
    out: &'a mut Vec<u8>,
    key: &'a [u8],
    spill: &'a mut dyn FnMut(&mut Vec<u8>),
}

impl Script<'_> {
    fn offer(&mut self) {
        if self.out.len() >= SPILL_LEN {
            (self.spill)(self.out);
        }
    }

    fn raw(&mut self, bytes: &[u8]) {
        for piece in bytes.chunks(SPILL_LEN) {
            self.offer();
            self.out.extend_from_slice(piece);
        }
    }

    /// As [`write_word`], for one that may be long.
    fn word(&mut self, word: &[u8]) {
        write_header(self.out, b'$', word.len());
        self.raw(word);
        self.out.extend_from_slice(b"\r\n");
    }

    /// Writes the words of `name`, and the key.
    fn begin(&mut self, name: &str, arguments: usize) {
        self.offer();
        write_header(self.out, b'*', name.split(' ').count() + 1 + arguments);
        name.split(' ').for_each(|word| write_word(self.out, word.as_bytes()));
        write_word(self.out, self.key);
    }

    fn command(&mut self, name: &str, arguments: &[&[u8]]) {
        self.begin(name, arguments.len());
        arguments.iter().for_each(|word| self.word(word));
    }

    fn batches<T>(
        &mut self,
        name: &str,
        elements: impl Iterator<Item = T>,
        mut spell: impl FnMut(T, &mut Words),
    ) {
        let (mut elements, mut words, mut taken) = (elements.peekable(), Words::default(), 0);
        while let Some(element) = elements.next() {
            spell(element, &mut words);
            taken += 1;
            let is_full =
                taken == ELEMENTS_PER_COMMAND || words.bytes.as_ref().len() >= COMMAND_SIZE;
            if is_full || elements.peek().is_none() {
                self.begin(name, words.count);
                self.raw(words.bytes.as_ref());
                words.bytes.clear();
                (words.count, taken) = (0, 0);
            }
        }
    }

    fn hash(&mut self, hash: &Hash) {
        self.batches("HMSET", hash.iter(), |field, words| {
            words.push(field.name);
            words.push(field.value);
        });
        for (name, time) in hash.iter().filter_map(|field| Some((field.name, field.deadline?))) {
            self.command("HPEXPIREAT", &[time.0.to_string().as_bytes(), b"FIELDS", b"1", name]);
        }
    }

    fn bloom(&mut self, filter: &Filter) {
        self.command("BF.LOADCHUNK", &[b"1", &filter.header()]);
        let mut offset = 0;
        for piece in filter.layers().iter().flat_map(|layer| layer.read(0)) {
            offset += piece.len();
            self.command("BF.LOADCHUNK", &[(offset + 1).to_string().as_bytes(), piece]);
        }
    }

    fn stream(&mut self, stream: &Parts, usual: Retention) {
        let (log, producers) = (&stream.log, &stream.producers);
        // Only an entry that exists can be claimed or recorded, so those that are gone but still
        // referred to get stand-ins for a while.
        let pending = stream.groups.iter().flat_map(|(_, group)| group.pending().iter());
        let recorded = producers.iter().flat_map(|(_, tokens)| tokens).map(|(_, id)| *id);
        let can_exist = |id: &Id| Id::MIN < *id && *id <= log.last_id;
        let referred = pending.map(|(id, _)| *id).chain(recorded).filter(can_exist);
        let gone: BTreeSet<Id> = referred.filter(|&id| log.get(id).is_none()).collect();

        self.entries(log, &gone);
        for (name, group) in stream.groups.iter() {
            self.group(name, group);
        }
        if producers.retention() != usual {
            let Retention { seconds, tokens } = producers.retention();
            let [seconds, tokens] = [seconds, tokens].map(|it| it.to_string().into_bytes());
            self.command("XCFGSET", &[b"IDMP-DURATION", &seconds, b"IDMP-MAXSIZE", &tokens]);
        }
        for (name, tokens) in producers.iter() {
            for (token, id) in tokens.iter().filter(|(_, id)| can_exist(id)) {
                self.command("XIDMPRECORD", &[name, token, id.text().as_ref()]);
            }
        }
        // A trim, unlike a deletion, leaves the highest deleted ID alone.
        let first = log.first().map_or(Id::MAX, |message| message.id);
        self.batches("XDEL", gone.range(first..), |id, words| words.push(id.text().as_ref()));
        if gone.range(..first).next().is_some() {
            self.command("XTRIM", &[b"MINID", first.text().as_ref()]);
        }
    }

    fn entries(&mut self, log: &Log, gone: &BTreeSet<Id>) {
        let mut stand_ins = gone.iter().peekable();
        for message in log.iter_from(Id::MIN).map(Some).chain([None]) {
            while let Some(id) = stand_ins.next_if(|&&id| message.is_none_or(|it| id < it.id)) {
                self.command("XADD", &[id.text().as_ref(), b"x", b"y"]);
            }
            if let Some(message) = message {
                self.begin("XADD", 1 + 2 * message.field_count);
                write_word(self.out, message.id.text().as_ref());
                message.fields().flatten().for_each(|word| self.word(word));
            }
        }
        let len = log.len() + gone.len();
        if len == 0 {
            self.command("XADD", &[b"MAXLEN", b"0", b"0-1", b"x", b"y"]);
        }
        let added = log.entries_added.max(len as i64).to_string().into_bytes();
        let [last, deleted] = [log.last_id, log.max_deleted_id.min(log.last_id)].map(Id::text);
        let words = [last.as_ref(), b"ENTRIESADDED", &added, b"MAXDELETEDID", deleted.as_ref()];
        self.command("XSETID", &words);
    }

    fn group(&mut self, name: &[u8], group: &Group) {
        let read = group.entries_read.unwrap_or(-1).to_string().into_bytes();
        self.command(
            "XGROUP CREATE",
            &[name, group.last_id.text().as_ref(), b"ENTRIESREAD", &read],
        );
        for (consumer, _) in group.consumers().iter().filter(|(_, it)| it.pending.is_empty()) {
            self.command("XGROUP CREATECONSUMER", &[name, consumer]);
        }
        for (id, pending) in group.oldest_pending() {
            let numbers = [pending.delivered_at.0, pending.deliveries];
            let ([time, count], id) = (numbers.map(|it| it.to_string().into_bytes()), id.text());
            let (id, retries) = (id.as_ref(), b"RETRYCOUNT");
            match &pending.owner {
                Some(owner) => self.command(
                    "XCLAIM",
                    &[name, owner, b"0", id, b"TIME", &time, retries, &count, b"JUSTID", b"FORCE"],
                ),
                None => {
                    self.command(
                        "XNACK",
                        &[name, b"FAIL", b"IDS", b"1", id, retries, &count, b"FORCE"],
                    );
                }
            }
        }
    }
}
