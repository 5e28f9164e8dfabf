//! Writes commands as a client would send them.

use super::output::{Output, SPILL_LEN};
use crate::protocol::resp::client::{write_header, write_word};
use crate::storage::heap::ExemptBytes;

const ELEMENTS_PER_COMMAND: usize = 64;
/// A command takes no further element past this size, so that it stays within a request's limit.
const COMMAND_SIZE: usize = 1 << 20;
/// More than a word's header and line ends can take.
const WORD_FRAME_LEN: usize = 32;

/// The arguments of a command, while their number is unknown.
#[derive(Default)]
pub struct Words {
    bytes: ExemptBytes,
    count: usize,
}

impl Words {
    pub fn push(&mut self, word: &[u8]) {
        write_word(self.bytes.room_for(word.len() + WORD_FRAME_LEN), word);
        self.count += 1;
    }
}

/// Writes the commands that build one key.
pub struct CommandWriter<'a> {
    pub out: Output<'a>,
    pub key: &'a [u8],
}

impl<'a> CommandWriter<'a> {
    fn raw(&mut self, bytes: &[u8]) {
        for piece in bytes.chunks(SPILL_LEN) {
            self.out.spill_if_long();
            self.out.raw(piece);
        }
    }

    /// One argument, which may be long.
    pub fn word(&mut self, word: &[u8]) {
        write_header(self.out.bytes, b'$', word.len());
        self.raw(word);
        self.out.raw(b"\r\n");
    }

    /// Writes the words of `name`, and the key. That many `arguments` must follow.
    pub fn begin(&mut self, name: &str, arguments: usize) {
        self.out.spill_if_long();
        write_header(self.out.bytes, b'*', name.split(' ').count() + 1 + arguments);
        name.split(' ').for_each(|word| write_word(self.out.bytes, word.as_bytes()));
        write_word(self.out.bytes, self.key);
    }

    pub fn command(&mut self, name: &str, arguments: &[&[u8]]) {
        self.begin(name, arguments.len());
        arguments.iter().for_each(|word| self.word(word));
    }

    /// As many commands as `elements` need. `spell` gives the arguments for one element.
    pub fn batches<T>(
        &mut self,
        name: &str,
        elements: impl Iterator<Item = T>,
        mut spell: impl FnMut(T, &mut Words),
    ) {
        let mut batch = self.batch(name);
        elements.for_each(|element| batch.add(|words| spell(element, words)));
        batch.flush();
    }

    /// As [`Self::batches`], for elements that are only lent. It must be flushed after the last.
    pub fn batch<'w>(&'w mut self, name: &'w str) -> Batch<'w, 'a> {
        Batch { out: self, name, words: Words::default(), elements: 0 }
    }
}

/// Elements that wait for the next of several commands with one name.
pub struct Batch<'w, 'a> {
    out: &'w mut CommandWriter<'a>,
    name: &'w str,
    words: Words,
    elements: usize,
}

impl Batch<'_, '_> {
    /// `spell` gives the arguments for one element.
    #[inline]
    pub fn add(&mut self, spell: impl FnOnce(&mut Words)) {
        spell(&mut self.words);
        self.elements += 1;
        if self.elements == ELEMENTS_PER_COMMAND || self.words.bytes.as_ref().len() >= COMMAND_SIZE
        {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        if self.elements > 0 {
            self.out.begin(self.name, self.words.count);
            self.out.raw(self.words.bytes.as_ref());
            self.words.bytes.clear();
            (self.words.count, self.elements) = (0, 0);
        }
    }
}
