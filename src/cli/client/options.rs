//! The flags of `redis-cli`. They end at the command's name, and a later one overrides an earlier.

use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::render::Format;
use crate::cli::Failure;
use crate::runtime::ConnectorSettings;

pub(super) const HELP: &str = "\
slotwise's stand-in for redis-cli: it sends a command, or those on standard input, one a line.

Usage: redis-cli [OPTIONS] [COMMAND [ARGUMENT ...]]

Server:   -h HOST  -p PORT  -s SOCKET  -n DATABASE  -4  -6
          -u redis[s]://[[USER:]PASSWORD@]HOST[:PORT][/DATABASE]
          -t SECONDS     The time that connecting may take
          -c             Follow a cluster's redirections
          -2, -3         The version of the protocol
          --name NAME    The name in CLIENT LIST
Login:    -a, --pass PASSWORD  --user NAME  --no-auth-warning
          REDISCLI_AUTH in the environment gives the password too
TLS:      --tls  --cacert FILE  --cacertdir DIRECTORY  --cert FILE  --key FILE  --sni HOST
          --insecure  --tls-ciphers LIST  --tls-ciphersuites LIST
Command:  -x             Take its last argument from standard input
          -r COUNT       Repeat it, without end if COUNT is negative
          -i SECONDS     Wait between repeats
          --eval FILE [KEY ...] [, ARGUMENT ...]  Run a Lua script
          --scan [--pattern GLOB] [--count N]     List the keys
Output:   --raw, --no-raw  Replies as they are, or as on a terminal
          --csv, --json
          -d TEXT, -D TEXT  What parts the items of a raw reply, and what ends it
          -e             Exit with 1 if the reply is an error
";

pub(super) enum Request {
    Help,
    Version,
    Send(Box<Options>),
}

#[derive(Default)]
pub(super) struct Options {
    pub host: String,
    pub port: u16,
    pub socket: Option<PathBuf>,
    pub prefers_ipv6: bool,
    pub connect_timeout: Option<Duration>,
    pub follows_redirections: bool,
    pub uses_tls: bool,
    pub tls: ConnectorSettings,

    pub user: Option<Vec<u8>>,
    pub password: Option<Vec<u8>>,
    pub warns_of_password: bool,
    pub database: Option<Vec<u8>>,
    pub name: Option<Vec<u8>>,
    /// `None` leaves it to the format.
    pub uses_resp3: Option<bool>,

    pub command: Vec<Vec<u8>>,
    pub appends_stdin: bool,
    /// Without end if negative.
    pub repeats: i64,
    pub interval: Duration,
    pub script: Option<PathBuf>,
    pub lists_keys: bool,
    pub scan_arguments: Vec<Vec<u8>>,

    pub format: Format,
    pub item_separator: Vec<u8>,
    pub reply_end: Vec<u8>,
    pub fails_on_error: bool,
}

pub(super) fn parse(arguments: Vec<OsString>) -> Result<Request, Failure> {
    let mut options = Options {
        host: "127.0.0.1".into(),
        port: 6379,
        tls: ConnectorSettings { spares_loopback: true, ..ConnectorSettings::default() },
        warns_of_password: true,
        repeats: 1,
        format: if io::stdout().is_terminal() { Format::Typed } else { Format::Raw },
        item_separator: "\n".into(),
        reply_end: "\n".into(),
        ..Options::default()
    };
    let mut arguments = arguments.into_iter().peekable();
    while let Some(flag) = arguments.next_if(|it| it.as_encoded_bytes().starts_with(b"-")) {
        match &*flag.to_string_lossy() {
            "--help" => return Ok(Request::Help),
            "-h" if arguments.peek().is_none() => return Ok(Request::Help),
            "-v" | "--version" => return Ok(Request::Version),
            flag => options.set(flag, || {
                arguments.next().ok_or_else(|| format!("{flag} needs a value; see --help").into())
            })?,
        }
    }
    options.command = arguments.map(OsString::into_vec).collect();
    options.warns_of_password &= options.password.is_some();
    let inherited = ["REDISCLI_AUTH", "VALKEYCLI_AUTH"].into_iter().find_map(env::var_os);
    options.password = options.password.or(inherited.map(OsString::into_vec));
    Ok(Request::Send(Box::new(options)))
}

impl Options {
    pub(super) fn place(&self) -> String {
        match &self.socket {
            Some(path) => path.display().to_string(),
            None => format!("{}:{}", self.host, self.port),
        }
    }

    fn set(
        &mut self,
        flag: &str,
        value: impl FnOnce() -> Result<OsString, Failure>,
    ) -> Result<(), Failure> {
        let text = |value: OsString| value.to_string_lossy().into_owned();
        match flag {
            "-h" => self.host = text(value()?),
            "-p" => self.port = port(&text(value()?))?,
            "-s" => self.socket = Some(value()?.into()),
            "-u" => self.set_uri(&text(value()?))?,
            "-n" => self.database = Some(value()?.into_vec()),
            "-4" | "-6" => self.prefers_ipv6 = flag == "-6",
            "-t" => {
                let timeout = seconds(flag, &text(value()?))?;
                self.connect_timeout = Some(timeout).filter(|it| !it.is_zero());
            }
            "-c" => self.follows_redirections = true,
            "-2" | "-3" => self.uses_resp3 = Some(flag == "-3"),
            "--name" => self.name = Some(value()?.into_vec()),
            "-a" | "--pass" => self.password = Some(value()?.into_vec()),
            "--user" => self.user = Some(value()?.into_vec()),
            "--no-auth-warning" => self.warns_of_password = false,
            "--tls" => self.uses_tls = true,
            "--insecure" => self.tls.insecure = true,
            "--sni" => self.tls.sni = Some(text(value()?)),
            "--cacert" => self.tls.cacert = Some(value()?.into()),
            "--cacertdir" => self.tls.cacertdir = Some(value()?.into()),
            "--cert" => self.tls.cert = Some(value()?.into()),
            "--key" => self.tls.key = Some(value()?.into()),
            "--tls-ciphers" => self.tls.ciphers = text(value()?),
            "--tls-ciphersuites" => self.tls.ciphersuites = text(value()?),
            "-x" => self.appends_stdin = true,
            "-r" => self.repeats = number(flag, &text(value()?))?,
            "-i" => self.interval = seconds(flag, &text(value()?))?,
            "--eval" => self.script = Some(value()?.into()),
            "--scan" => self.lists_keys = true,
            "--pattern" => self.scan_arguments.extend(["MATCH".into(), value()?.into_vec()]),
            "--count" => self.scan_arguments.extend(["COUNT".into(), value()?.into_vec()]),
            "--raw" => self.format = Format::Raw,
            "--no-raw" => self.format = Format::Typed,
            "--csv" => self.format = Format::Csv,
            "--json" => self.format = Format::Json,
            "-d" => self.item_separator = value()?.into_vec(),
            "-D" => self.reply_end = value()?.into_vec(),
            "-e" => self.fails_on_error = true,
            _ => {
                // What follows an equals sign may be a password.
                let flag = flag.split_inclusive('=').next().unwrap_or_default();
                let advice = "see --help, or use the redis-cli of Redis";
                let cause = "this redis-cli is slotwise's, which only sends commands";
                return Err(format!("Unrecognized option {flag}: {cause}; {advice}").into());
            }
        }
        Ok(())
    }

    /// Not by the rules of URLs: a lone word before the `@` is the password, which may have a `/`.
    fn set_uri(&mut self, uri: &str) -> Result<(), Failure> {
        let (scheme, rest) = uri.split_once("://").unwrap_or_default();
        match &*scheme.to_ascii_lowercase() {
            "redis" | "valkey" => {}
            "rediss" | "valkeys" => self.uses_tls = true,
            _ => return Err("Invalid URI scheme; write redis://HOST:PORT or rediss://".into()),
        }
        let decode = |text| Some(percent_decode_str(text).collect());
        let (login, place) = rest.rsplit_once('@').map_or((None, rest), |it| (Some(it.0), it.1));
        match login.map(|login| login.split_once(':').ok_or(login)) {
            Some(Ok((user, password))) => {
                (self.user, self.password) = (decode(user), decode(password))
            }
            Some(Err(password)) => self.password = decode(password),
            None => {}
        }
        // Client libraries write `redis://:password@host` for the default user.
        self.user.take_if(|user| user.is_empty());
        let (mut host, database) = place.split_once('/').unwrap_or((place, ""));
        if let Some((name, number)) = host.rsplit_once(':').filter(|_| !host.ends_with(']')) {
            (host, self.port) = (name, port(number)?);
        }
        if !host.is_empty() {
            self.host = host.trim_matches(['[', ']']).into();
        }
        if let Some(database) = database.split('?').next().filter(|it| !it.is_empty()) {
            self.database = Some(database.into());
        }
        Ok(())
    }
}

fn port(text: &str) -> Result<u16, Failure> {
    Ok(text.trim().parse().or(Err("Invalid server port; write a number up to 65535"))?)
}

fn number<T: FromStr>(flag: &str, text: &str) -> Result<T, Failure> {
    Ok(text.trim().parse().map_err(|_| format!("{flag} needs a number, not {text:?}"))?)
}

fn seconds(flag: &str, text: &str) -> Result<Duration, Failure> {
    let span = Duration::try_from_secs_f64(number(flag, text)?);
    Ok(span.map_err(|_| format!("{flag} needs 0 or more seconds, not {text:?}"))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_of_a_uri_may_be_left_out() {
        for (uri, expected) in [
            ("redis://", "||old|1|"),
            ("REDIS://p%40ss/word@host/", "|p@ss/word|host|1|"),
            ("redis://:word@[::1]", "|word|::1|1|"),
            ("rediss://ann:a:b@[::1]:7/3", "ann|a:b|::1|7|3"),
            ("valkey://:7/3?protocol=3", "||old|7|3"),
        ] {
            let mut options = Options { host: "old".into(), port: 1, ..Options::default() };
            options.set_uri(uri).unwrap();
            let Options { user, password, host, port, database, uses_tls, .. } = options;
            let [user, password, database] = [user, password, database]
                .map(|part| String::from_utf8(part.unwrap_or_default()).unwrap());
            assert_eq!(format!("{user}|{password}|{host}|{port}|{database}"), expected);
            assert_eq!(uses_tls, uri.starts_with("rediss"));
        }
    }
}
