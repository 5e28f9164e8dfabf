//! Writes the `log` crate's records as Redis's log lines, and to the system log if that is asked for.

use std::ffi::CString;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};
use std::process;

use chrono::{Local, NaiveDateTime};
use log::{Level, Log, Metadata, Record};
use nix::syslog::{self, Facility, LogFlags, Severity};

use crate::base::privacy;
use crate::control::Config;
use crate::control::config::{ProcessSettings, SyslogFacility};
use crate::runtime::process::is_replica;

#[derive(Debug, thiserror::Error)]
pub(super) enum LogError {
    #[error("cannot write to {0}: {1}; set another logfile")]
    File(PathBuf, io::Error),
    #[error("syslog-ident has a NUL byte")]
    Ident,
    #[error("cannot open the system log: {0}")]
    Syslog(nix::Error),
}

struct Logger {
    file: Option<PathBuf>,
    uses_syslog: bool,
    is_sentinel: bool,
}

/// Sends the log to `logfile`, or else to standard output.
pub(super) fn install(config: &Config, is_sentinel: bool) -> Result<(), LogError> {
    let file = config.logfile.as_deref().map(|file| {
        // An absolute path keeps the log in its place when `dir` changes.
        let absolute = open(file).and_then(|_| path::absolute(file));
        absolute.map_err(|error| LogError::File(file.into(), error))
    });
    let uses_syslog = config.process.syslog_enabled;
    if uses_syslog {
        open_syslog(&config.process)?;
    }
    let logger = Box::leak(Box::new(Logger { file: file.transpose()?, uses_syslog, is_sentinel }));
    log::set_logger(logger).expect("the logger is installed once");
    log::set_max_level(config.loglevel.into());
    privacy::hide_user_data(config.process.hide_user_data_from_log);
    Ok(())
}

/// Fails where [`install`] would, and creates no file.
pub(super) fn check(config: &Config) -> Result<(), LogError> {
    if let Some(file) = &config.logfile {
        crate::runtime::may_write(file).map_err(|error| LogError::File(file.clone(), error))?;
    }
    if config.process.syslog_enabled { open_syslog(&config.process) } else { Ok(()) }
}

fn open_syslog(settings: &ProcessSettings) -> Result<(), LogError> {
    let name = CString::new(&*settings.syslog_ident).or(Err(LogError::Ident))?;
    let facility = match settings.syslog_facility {
        SyslogFacility::User => Facility::LOG_USER,
        SyslogFacility::Local0 => Facility::LOG_LOCAL0,
        SyslogFacility::Local1 => Facility::LOG_LOCAL1,
        SyslogFacility::Local2 => Facility::LOG_LOCAL2,
        SyslogFacility::Local3 => Facility::LOG_LOCAL3,
        SyslogFacility::Local4 => Facility::LOG_LOCAL4,
        SyslogFacility::Local5 => Facility::LOG_LOCAL5,
        SyslogFacility::Local6 => Facility::LOG_LOCAL6,
        SyslogFacility::Local7 => Facility::LOG_LOCAL7,
    };
    let name = Box::leak(name.into_boxed_c_str());
    syslog::openlog(Some(name), LogFlags::LOG_PID | LogFlags::LOG_NDELAY, facility)
        .map_err(LogError::Syslog)
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record) {
        let role = match (self.is_sentinel, is_replica()) {
            (true, _) => 'X',
            (false, true) => 'S',
            (false, false) => 'M',
        };
        let line = line(process::id(), role, Local::now().naive_local(), record);
        // The file is opened for each line, so that it can be rotated with no signal. A log that
        // cannot be written must not stop the server.
        match &self.file {
            Some(path) => open(path).and_then(|mut file| file.write_all(line.as_bytes())).ok(),
            None => io::stdout().write_all(line.as_bytes()).ok(),
        };
        if self.uses_syslog {
            let severity = match record.level() {
                Level::Trace => Severity::LOG_DEBUG,
                Level::Debug => Severity::LOG_INFO,
                Level::Info => Severity::LOG_NOTICE,
                Level::Warn | Level::Error => Severity::LOG_WARNING,
            };
            _ = syslog::syslog(severity, &one_line(record.args()));
        }
    }

    fn flush(&self) {}
}

fn open(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(path)
}

fn line(pid: u32, role: char, time: NaiveDateTime, record: &Record) -> String {
    let mark = match record.level() {
        Level::Trace => '.',
        Level::Debug => '-',
        Level::Info => '*',
        Level::Warn | Level::Error => '#',
    };
    let time = time.format("%d %b %Y %H:%M:%S%.3f");
    format!("{pid}:{role} {time} {mark} {}\n", one_line(record.args()))
}

/// Escapes control characters, so that users' text cannot forge a line or drive a terminal.
pub(super) fn one_line(message: &impl Display) -> String {
    let mut line = String::new();
    for character in message.to_string().chars() {
        if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_one_line_in_the_format_of_redis() {
        let time = "2026-03-04T05:06:07.008".parse().unwrap();
        let record =
            Record::builder().level(Level::Warn).args(format_args!("é\r\n\x1b[2J")).build();
        let expected = "42:M 04 Mar 2026 05:06:07.008 # é\\r\\n\\u{1b}[2J\n";
        assert_eq!(line(42, 'M', time, &record), expected);
    }
}
