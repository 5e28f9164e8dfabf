//! Command tests, written as a dialogue with the server.
//!
//! ```text
//! # A comment.
//! SET k "a\x00b"       => OK            a command and its reply; see `pattern` for the right side
//! b: GET k             => "a\x00b"      on the connection named `b`, opened at first use
//! b: BLPOP list 0                       no arrow: send, and do not wait
//! b:                   => ["list", "x"] no command: read the next reply or push
//! EXISTS k             ~> 0             repeat until the reply matches
//! .raw "PING\r\n"      => PONG          send these bytes, unframed
//! .sleep 20                             let at least that many milliseconds pass
//! b: .close                             hang up; the next use of `b` connects anew
//! QUIT                 => OK
//!                      => closed        the server has hung up
//! ```
//!
//! Each transcript runs on a fresh server in every one of `Setup::all()`.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::thread;
use std::time::Duration;

use super::{Client, Pattern, Scanner, Server, Setup, Value, poll};

/// Runs `text` with the default configuration.
#[track_caller]
pub fn transcript(text: &str) {
    Transcript::new(text).run();
}

#[must_use = "a transcript does nothing until it is run"]
pub struct Transcript<'a> {
    lines: Vec<Line<'a>>,
    flags: &'a [&'a str],
    setups: Vec<Setup>,
}

impl<'a> Transcript<'a> {
    pub fn new(text: &'a str) -> Self {
        let lines = (text.trim().lines().map(str::trim).zip(1..))
            .filter(|(text, _)| !text.is_empty() && !text.starts_with('#'))
            .map(|(text, number)| Line::parse(number, text));
        Self { lines: lines.collect(), flags: &[], setups: Setup::all() }
    }

    /// Further flags for the server.
    pub fn flags(self, flags: &'a [&'a str]) -> Self {
        Self { flags, ..self }
    }

    /// For behaviour that is meant to differ from Redis's.
    pub fn slotwise_only(self) -> Self {
        Self { setups: Setup::slotwise(), ..self }
    }

    #[track_caller]
    pub fn run(self) {
        for &setup in &self.setups {
            self.run_on(&Server::start(setup, self.flags));
        }
    }

    /// Runs on a server that the test has prepared, over new connections.
    #[track_caller]
    pub fn run_on(&self, server: &Server) {
        let mut connections = BTreeMap::new();
        for line in &self.lines {
            let client = connections.entry(line.connection).or_insert_with(|| server.connect());
            let outcome = match &line.step {
                Step::Sleep(span) => {
                    thread::sleep(*span);
                    continue;
                }
                Step::Close => {
                    connections.remove(line.connection);
                    continue;
                }
                Step::Send(request) => client.try_send_raw(request).map_err(|e| e.to_string()),
                Step::Once(request, expected) => expected.exchange(client, request),
                Step::Until(request, expected) => poll(|| expected.exchange(client, request).ok())
                    .map_or_else(|| expected.exchange(client, request), Ok),
            };
            if let Err(got) = outcome {
                let Line { number, text, .. } = line;
                panic!(
                    "line {number} of the transcript, on {}\n  {text}\n  got {got}",
                    server.setup()
                );
            }
        }
    }
}

struct Line<'a> {
    number: usize,
    text: &'a str,
    connection: &'a str,
    step: Step,
}

enum Step {
    Send(Vec<u8>),
    Once(Vec<u8>, Expected),
    Until(Vec<u8>, Expected),
    Sleep(Duration),
    Close,
}

impl<'a> Line<'a> {
    fn parse(number: usize, text: &'a str) -> Self {
        let name = text.split_whitespace().next().and_then(|first| first.strip_suffix(':'));
        let mut scanner = Scanner::new(name.map_or(text, |name| &text[name.len() + 1..]));
        let step = if scanner.eat(".sleep") {
            Step::Sleep(Duration::from_millis(scanner.rest().parse().expect("milliseconds")))
        } else if scanner.rest() == ".close" {
            Step::Close
        } else {
            let raw = scanner.eat(".raw");
            let words = scanner.arguments();
            let request =
                if raw || words.is_empty() { words.concat() } else { Client::frame(&words) };
            if scanner.eat("=>") {
                Step::Once(request, Expected::parse(scanner.rest()))
            } else if scanner.eat("~>") {
                Step::Until(request, Expected::parse(scanner.rest()))
            } else {
                Step::Send(request)
            }
        };
        Self { number, text, connection: name.unwrap_or_default(), step }
    }
}

enum Expected {
    Reply(Pattern),
    Closed,
}

impl Expected {
    fn parse(text: &str) -> Self {
        if text == "closed" { Self::Closed } else { Self::Reply(Pattern::parse(text)) }
    }

    /// The error says what came instead.
    fn exchange(&self, client: &mut Client, request: &[u8]) -> Result<(), String> {
        let outcome: io::Result<Value> =
            client.try_send_raw(request).and_then(|()| client.try_read());
        match (self, outcome) {
            (Self::Reply(pattern), Ok(reply)) if pattern.matches(&reply) => Ok(()),
            (Self::Closed, Err(error)) if is_hang_up(&error) => Ok(()),
            (_, Ok(reply)) => Err(format!("{reply:?}")),
            (_, Err(error)) => Err(format!("no reply: {error}")),
        }
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe)
}

#[test]
fn connections_are_independent_and_replies_can_be_read_later() {
    transcript(
        r#"
        b: SELECT 1
        b: SET k "a => b"
        b:                  => OK
        b:                  => OK
        GET k               => nil
        b: GET k            => "a => b"
        b: .close
        b: GET k            => nil
        .raw "PI"
        .sleep 1
        .raw "NG\r\n"       => PONG
        QUIT                => OK
                            => closed
        "#,
    );
}

#[test]
#[should_panic(expected = "line 2 of the transcript")]
fn a_wrong_reply_fails_the_transcript() {
    transcript("PING => PONG \n PING => OK");
}
