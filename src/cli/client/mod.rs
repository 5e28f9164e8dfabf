//! `redis-cli`, as far as probes and start-up scripts need it: it sends commands and prints replies.
//!
//! What it prints, where, and how it exits follow Redis's client, since scripts compare all three.

mod link;
mod options;
mod render;
mod reply;
mod scan;

use std::ffi::OsString;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::path::Path;
use std::{fs, thread};

use self::link::Link;
use self::options::{Options, Request};
use self::render::Format;
use self::reply::{Reply, Shape};
use super::names::Program;
use super::{Failure, logger, print};
use crate::base::words;

/// Only nodes that disagree about a slot send a client on so often.
const MAX_REDIRECTIONS: usize = 16;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const PASSWORD_WARNING: &str = "Warning: Using a password with '-a' or '-u' option on the command \
    line interface may not be safe.";

/// Commands whose replies are pages of text, which are printed as they are.
const PAGES: [&str; 13] = [
    "info",
    "lolwut",
    "client info",
    "client list",
    "cluster info",
    "cluster nodes",
    "debug client-eviction",
    "debug htstats",
    "debug htstats-key",
    "latency doctor",
    "latency graph",
    "memory doctor",
    "memory malloc-stats",
];
/// Commands whose replies do not end.
const FEEDS: [&str; 4] = ["monitor", "subscribe", "psubscribe", "ssubscribe"];
/// Commands that RESP3 answers with pushes alone.
const UNSUBSCRIBES: [&str; 3] = ["unsubscribe", "punsubscribe", "sunsubscribe"];

#[expect(clippy::disallowed_methods, reason = "-i waits in real time")]
pub(super) fn run(arguments: Vec<OsString>) -> Result<(), Failure> {
    let mut options = match options::parse(arguments)? {
        Request::Help => return print(options::HELP),
        Request::Version => return print(&Program::Client.version_line()),
        Request::Send(options) => *options,
    };
    if options.warns_of_password {
        warn(PASSWORD_WARNING);
    }
    let mut command = std::mem::take(&mut options.command);
    if let Some(file) = &options.script {
        command = evaluation(file, command)?;
    }
    let mut client = Client { link: Link::open(&options)?, options };
    client.log_in()?;
    if client.options.lists_keys {
        return client.list_keys();
    } else if command.is_empty() {
        return client.follow_stdin();
    }
    if client.options.appends_stdin {
        io::stdin().read_to_end(command.push_mut(Vec::new()))?;
    }
    let repeats = u64::try_from(client.options.repeats).unwrap_or(u64::MAX);
    for done in 0..repeats {
        if done > 0 {
            thread::sleep(client.options.interval);
        }
        client.execute(&command)?;
    }
    Ok(())
}

/// The `EVAL` of a script's file, whose keys a lone comma parts from its arguments.
#[expect(clippy::disallowed_methods, reason = "the user names a real file")]
fn evaluation(file: &Path, mut words: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>, Failure> {
    let script = fs::read(file).map_err(|error| {
        format!("Can't open file '{}': {}", file.display(), link::describe(&error))
    })?;
    let script = script.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&script).into();
    let comma = words.iter().position(|word| word == b",");
    let keys = comma.inspect(|comma| _ = words.remove(*comma)).unwrap_or(words.len());
    Ok([vec!["EVAL".into(), script, keys.to_string().into()], words].concat())
}

struct Client {
    options: Options,
    link: Link,
}

impl Client {
    /// A refusal is reported and the command is still sent, so `-a` works on a server that has no
    /// password.
    fn log_in(&mut self) -> Result<(), Failure> {
        let Options { user, password, database, name, uses_resp3, format, .. } = &self.options;
        let mut steps: Vec<(String, Vec<&[u8]>)> = Vec::new();
        if let Some(password) = password {
            let words = [Some(&b"AUTH"[..]), user.as_deref(), Some(password)];
            steps.push(("AUTH".into(), words.into_iter().flatten().collect()));
        }
        if let Some(number) = database.as_ref().filter(|number| *number != b"0") {
            steps.push((format!("SELECT {}", number.escape_ascii()), vec![b"SELECT", number]));
        }
        if uses_resp3.unwrap_or(*format == Format::Json) {
            steps.push(("HELLO 3".into(), vec![b"HELLO", b"3"]));
        }
        if let Some(name) = name {
            steps.push(("CLIENT SETNAME".into(), vec![b"CLIENT", b"SETNAME", name]));
        }
        for (step, command) in steps {
            let reply = self.link.send(&command).and_then(|()| self.link.receive());
            if let Reply::Error(text) = reply.map_err(broken)? {
                warn(&format!("{step} failed: {}", String::from_utf8_lossy(&text)));
                break;
            }
        }
        Ok(())
    }

    fn follow_stdin(&mut self) -> Result<(), Failure> {
        let mut lines = io::stdin().lock().split(b'\n');
        // Redis's client heeds -e only for a command among its arguments.
        self.options.fails_on_error = false;
        loop {
            if io::stdin().is_terminal() {
                print(&format!("{}> ", self.options.place()))?;
            }
            let Some(line) = lines.next().transpose()? else { return Ok(()) };
            match words::split(line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line)) {
                Ok(command) if is_among(&command, &["quit", "exit"]) => return Ok(()),
                Ok(command) if command.is_empty() => {}
                Ok(command) => self.execute(&command)?,
                Err(_) => print("Invalid argument(s)\n")?,
            }
        }
    }

    fn execute(&mut self, command: &[Vec<u8>]) -> Result<(), Failure> {
        if is_among(command, &["sync", "psync"]) {
            return Err("This redis-cli is slotwise's, which cannot act as a replica".into());
        }
        let Some(mut reply) = self.ask(command)? else { return Ok(()) };
        loop {
            let goes_on = match &reply {
                Reply::Error(text) if self.options.fails_on_error => {
                    return Err(String::from_utf8_lossy(text).into());
                }
                Reply::Error(_) => false,
                Reply::Many(Shape::Push, _) => !is_among(command, &UNSUBSCRIBES),
                _ => is_among(command, &FEEDS),
            };
            let Options { format, item_separator, reply_end, .. } = &self.options;
            let (text, end): (_, &[u8]) = match format {
                _ if is_among(command, &PAGES) => (render::raw(&reply, item_separator), b""),
                Format::Raw => (render::raw(&reply, item_separator), reply_end),
                Format::Typed => (render::typed(&reply, 0), b"\n"),
                Format::Csv => (render::csv(&reply), b"\n"),
                Format::Json => (render::json(&reply), b"\n"),
            };
            show(&[&text, end].concat())?;
            if !goes_on {
                return Ok(());
            }
            reply = self.link.receive().map_err(broken)?;
        }
    }

    /// The first reply of the node that has the keys. A server that shuts down gives none.
    fn ask(&mut self, command: &[Vec<u8>]) -> Result<Option<Reply>, Failure> {
        for _ in 0..=MAX_REDIRECTIONS {
            self.link.send(command).map_err(broken)?;
            let reply = match self.link.receive() {
                Err(_) if is_among(command, &["shutdown"]) => return Ok(None),
                reply => reply.map_err(broken)?,
            };
            let redirection = redirection(&reply).filter(|_| self.options.follows_redirections);
            let Some((kind, host, port)) = redirection else { return Ok(Some(reply)) };
            // A node that does not know its own name leaves it out.
            if !host.is_empty() {
                self.options.host = host.into();
            }
            (self.options.port, self.options.socket) = (port, None);
            self.link = Link::open(&self.options)?;
            self.log_in()?;
            if kind == "ASK" {
                self.link.send(&["ASKING"]).and_then(|()| self.link.receive()).map_err(broken)?;
            }
        }
        Err(format!("Error: the command was redirected more than {MAX_REDIRECTIONS} times").into())
    }
}

/// `MOVED` or `ASK`, with the host and the port.
fn redirection(reply: &Reply) -> Option<(&str, &str, u16)> {
    let Reply::Error(text) = reply else { return None };
    let words = Vec::from_iter(str::from_utf8(text).ok()?.split(' '));
    let [kind @ ("MOVED" | "ASK"), _slot, address] = words[..] else { return None };
    let (host, port) = address.rsplit_once(':')?;
    Some((kind, host, port.parse().ok()?))
}

fn is_among(command: &[Vec<u8>], names: &[&str]) -> bool {
    names.iter().any(|name| {
        name.split(' ').enumerate().all(|(index, word)| {
            command.get(index).is_some_and(|given| given.eq_ignore_ascii_case(word.as_bytes()))
        })
    })
}

fn show(text: &[u8]) -> io::Result<()> {
    match io::stdout().write_all(text).and_then(|()| io::stdout().flush()) {
        // Whoever reads has seen enough, as `head` or `grep -q` has.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
        written => written,
    }
}

fn broken(error: io::Error) -> Failure {
    format!("Error: {}", link::describe(&error)).into()
}

fn warn(text: &str) {
    _ = writeln!(io::stderr(), "{}", logger::one_line(&text));
}
