//! One kind of request: commands with places for keys and values.

use std::mem;

use crate::base::words;
use crate::engine::context::Names;
use crate::protocol::resp::client::{write_header, write_word};
use crate::protocol::resp::{Args, Span};

const MOST_DIGITS: usize = u64::MAX.ilog10() as usize + 1;
const PLACEHOLDERS: [&str; 4] = ["__key__", "__same_key__", "__rand_int__", "__data__"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Part {
    Text(Vec<u8>),
    /// The number of the request's key.
    Key,
    /// That of another key.
    OtherKey,
    /// Any number below the count of keys, whatever their distribution.
    Number,
    Value,
}

pub(super) type Word = Vec<Part>;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Piece {
    /// Ready to send.
    Framed(Vec<u8>),
    Word(Word),
    /// The end of a word that is text and then a number, as most keys are. `heads` has all that
    /// precedes it since the last piece, for each count of digits.
    Number {
        heads: Vec<Vec<u8>>,
        part: Part,
    },
    /// A word that is the value and nothing else.
    Value,
}

pub(super) struct Template {
    pub(super) name: String,
    pub(super) pieces: Vec<Piece>,
    pub(super) replies: u8,
    /// The first key, and the index of its piece. `None` if any node will do.
    pub(super) route: Option<(Word, usize)>,
    /// Whether a reply of 0 says that a key was absent.
    pub(super) zero_is_miss: bool,
}

/// The commands of one request, which is split into words as redis-cli splits a line.
pub(super) fn parse(lines: &[&str], key_prefix: &str) -> Result<Vec<Vec<Word>>, String> {
    let mut has_key = false;
    let command = |line: &&str| match words::split(line.as_bytes()) {
        Ok(words) if words.is_empty() => Err("a command is empty".to_owned()),
        Ok(words) => Ok(words.iter().map(|word| parts(word, key_prefix, &mut has_key)).collect()),
        Err(_) => Err(format!("the command {line:?} has unbalanced quotes")),
    };
    lines.iter().map(command).collect()
}

fn parts(mut rest: &[u8], key_prefix: &str, has_key: &mut bool) -> Word {
    let (mut parts, mut text) = (Vec::new(), Vec::new());
    while let Some(&byte) = rest.first() {
        let Some(name) = PLACEHOLDERS.into_iter().find(|it| rest.starts_with(it.as_bytes())) else {
            text.push(byte);
            rest = &rest[1..];
            continue;
        };
        rest = &rest[name.len()..];
        let part = match name {
            "__data__" => Part::Value,
            "__rand_int__" => Part::Number,
            "__key__" if mem::replace(has_key, true) => Part::OtherKey,
            _ => Part::Key,
        };
        if matches!(part, Part::Key | Part::OtherKey) {
            text.extend(key_prefix.as_bytes());
        }
        parts.extend((!text.is_empty()).then(|| Part::Text(mem::take(&mut text))));
        parts.push(part);
    }
    parts.extend((parts.is_empty() || !text.is_empty()).then_some(Part::Text(text)));
    parts
}

impl Template {
    pub(super) fn new(name: String, commands: Vec<Vec<Word>>, names: &Names) -> Self {
        let (replies, mut pieces, mut framed, mut route) =
            (commands.len() as u8, vec![], vec![], None);
        for command in commands {
            let first_key = first_key(&command, names).filter(|_| route.is_none());
            write_header(&mut framed, b'*', command.len());
            for (index, word) in command.into_iter().enumerate() {
                let key = (first_key == Some(index)).then(|| word.clone());
                match &word[..] {
                    [Part::Text(text)] => write_word(&mut framed, text),
                    [Part::Text(text), part @ (Part::Key | Part::OtherKey | Part::Number)] => {
                        let heads = heads(&mem::replace(&mut framed, b"\r\n".into()), text);
                        pieces.push(Piece::Number { heads, part: part.clone() });
                    }
                    _ => {
                        pieces.extend(
                            (!framed.is_empty()).then(|| Piece::Framed(mem::take(&mut framed))),
                        );
                        pieces.push(if word == [Part::Value] {
                            Piece::Value
                        } else {
                            Piece::Word(word)
                        });
                    }
                }
                route = route.or(key.map(|key| (key, pieces.len().saturating_sub(1))));
            }
        }
        pieces.extend((!framed.is_empty()).then_some(Piece::Framed(framed)));
        Self { name, pieces, replies, route, zero_is_miss: false }
    }
}

fn heads(before: &[u8], text: &[u8]) -> Vec<Vec<u8>> {
    let head = |digits| {
        let mut head = before.to_vec();
        write_header(&mut head, b'$', text.len() + digits);
        [&head, text].concat()
    };
    (0..=MOST_DIGITS).map(head).collect()
}

/// A command that slotwise lacks, such as a module's, is taken to have its key first.
fn first_key(command: &[Word], names: &Names) -> Option<usize> {
    let mut buffer = Vec::new();
    let spans = Vec::from_iter(command.iter().map(|word| match &word[..] {
        [Part::Text(text)] => Span::store(text, &mut buffer),
        _ => Span::store(b"0", &mut buffer),
    }));
    let (args, mut first) = (Args::new(&buffer, &spans), None);
    match names.resolve(args).ok().filter(|row| row.arity.allows(args.len())) {
        Some(row) => _ = row.find_keys(args, |index, _| _ = first.get_or_insert(index)),
        None => first = (command.len() > 1).then_some(1),
    }
    first
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template(line: &str) -> Template {
        let names = Names::new(crate::commands::table(), &[]).unwrap();
        Template::new(String::new(), parse(&[line], "k").unwrap(), &names)
    }

    #[test]
    fn the_first_key_is_drawn_once_and_each_later_one_anew() {
        let text = |text: &str| Part::Text(text.into());
        let words =
            parse(&["X __key__ {__same_key__}:__rand_int__ __key__ '' __data__"], "k").unwrap();
        let expected = [
            vec![text("X")],
            vec![text("k"), Part::Key],
            vec![text("{k"), Part::Key, text("}:"), Part::Number],
            vec![text("k"), Part::OtherKey],
            vec![text("")],
            vec![Part::Value],
        ];
        assert_eq!(words, [expected]);
    }

    #[test]
    fn a_request_is_routed_by_its_first_key_wherever_that_is() {
        let key = |line| template(line).route.unwrap().0;
        assert_eq!(key("GET __key__"), [Part::Text("k".into()), Part::Key]);
        assert_eq!(key("EVAL s 1 fixed __key__"), [Part::Text("fixed".into())]);
        assert_eq!(key("JSON.GET doc"), [Part::Text("doc".into())]);
        assert_eq!(template("ECHO __key__").route, None);
    }
}
