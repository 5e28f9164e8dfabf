//! The notation of the sweep's commands, and a connection that runs them.
//!
//! | Written | Stands for |
//! | --- | --- |
//! | `a; b` | Two commands |
//! | `[3 f# v]` | `f0 v f1 v f2 v` |
//! | `3x a@` | The commands `a1`, `a2` and `a3` |
//! | `@` | Otherwise, the number of the call, from 1 |
//! | `<5>` | A word of five random letters |
//! | `<dump>` | What the last `DUMP` gave |
//! | `·` | A space within a word |

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

/// Some commands have several replies, so the echo of a `PING` marks where they end.
const END: &[u8] = b"end-of-replies";

pub struct Connection {
    stream: BufReader<TcpStream>,
    last_bulk: Vec<u8>,
}

impl Connection {
    pub fn to(port: u16) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self { stream: BufReader::with_capacity(1 << 16, stream), last_bulk: Vec::new() }
    }

    /// The requests that `script` stands for.
    pub fn encode(&self, script: &str, call: usize) -> Vec<u8> {
        let mut frames = Vec::new();
        for command in commands(script) {
            let (calls, command) = repeated(command).unwrap_or((call..=call, command));
            for call in calls {
                let words = self.words(&command.replace('@', &call.to_string()));
                write!(frames, "*{}\r\n", words.len()).unwrap();
                for word in words {
                    write!(frames, "${}\r\n", word.len()).unwrap();
                    frames.extend(word);
                    frames.extend(b"\r\n");
                }
            }
        }
        frames
    }

    fn words(&self, command: &str) -> Vec<Vec<u8>> {
        let Some((before, rest)) = command.split_once(" [") else {
            return command
                .split(' ')
                .filter(|it| !it.is_empty())
                .map(|word| self.word(word))
                .collect();
        };
        let (group, after) = rest.split_once(']').expect("a group is closed");
        let (count, group) = group.split_once(' ').expect("a group starts with a count");
        let copies = (0..count.parse().unwrap()).map(|n: usize| group.replace('#', &n.to_string()));
        let mut words = self.words(before);
        words.extend(copies.flat_map(|copy| self.words(&copy)).chain(self.words(after)));
        words
    }

    fn word(&self, word: &str) -> Vec<u8> {
        match word.strip_prefix('<').and_then(|word| word.strip_suffix('>')) {
            Some("dump") => self.last_bulk.clone(),
            Some(len) => {
                let len = len.parse().unwrap();
                let mut rng = fastrand::Rng::with_seed(len);
                (0..len).map(|_| rng.u8(b'a'..=b'z')).collect()
            }
            None => word.replace('·', " ").into(),
        }
    }

    pub fn send(&mut self, requests: &[u8]) {
        self.stream.get_mut().write_all(&[requests, b"PING ", END, b"\r\n"].concat()).unwrap();
    }

    /// Reads the replies to one [`Self::send`], and gives the first error among them.
    pub fn receive(&mut self, mut on_bulk: impl FnMut(&mut Vec<u8>)) -> Result<(), String> {
        let (mut line, mut bulk, mut outcome) = (String::new(), Vec::new(), Ok(()));
        loop {
            line.clear();
            assert!(self.stream.read_line(&mut line).unwrap() > 0, "the server hung up");
            if line.starts_with('-') {
                outcome = outcome.and(Err(line.trim_end().chars().take(60).collect()));
            } else if let Some(Ok(len)) = line.strip_prefix('$').map(|it| it.trim_end().parse()) {
                bulk.resize(len + 2, 0);
                self.stream.read_exact(&mut bulk).unwrap();
                bulk.truncate(len);
                if bulk == END {
                    return outcome;
                }
                on_bulk(&mut bulk);
            }
        }
    }

    /// Gives the bulk strings among the replies.
    pub fn run(&mut self, script: &str) -> Result<Vec<String>, String> {
        let (mut texts, mut last) = (Vec::new(), Vec::new());
        self.send(&self.encode(script, 0));
        self.receive(|bulk| {
            texts.push(String::from_utf8_lossy(bulk).into());
            std::mem::swap(bulk, &mut last);
        })?;
        self.last_bulk = last;
        Ok(texts)
    }
}

/// The commands of `script`, without their counts.
pub fn distinct_commands(script: &str) -> impl Iterator<Item = &str> {
    commands(script).map(|command| repeated(command).map_or(command, |(_, command)| command))
}

fn commands(script: &str) -> impl Iterator<Item = &str> {
    script.split(';').map(str::trim).filter(|command| !command.is_empty())
}

fn repeated(command: &str) -> Option<(std::ops::RangeInclusive<usize>, &str)> {
    let (count, command) = command.split_once("x ")?;
    Some((1..=count.parse().ok()?, command))
}
