//! Writes the `log` crate's records as Redis's log lines.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};
use std::process;

use chrono::{Local, NaiveDateTime};
use log::{Level, LevelFilter, Log, Metadata, Record};

struct Logger {
    file: Option<PathBuf>,
    role: char,
}

/// Sends the log to `file`, or else to standard output. `role` follows the process ID on each line.
pub(super) fn install(file: Option<&Path>, level: LevelFilter, role: char) -> Result<(), String> {
    let file = file.map(|file| {
        // An absolute path keeps the log in its place when `dir` changes.
        open(file).and_then(|_| path::absolute(file)).map_err(|error| {
            format!("cannot write to {}: {error}; set another logfile", file.display())
        })
    });
    let logger = Box::leak(Box::new(Logger { file: file.transpose()?, role }));
    log::set_logger(logger).expect("the logger is installed once");
    log::set_max_level(level);
    Ok(())
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record) {
        let line = line(process::id(), self.role, Local::now().naive_local(), record);
        // The file is opened for each line, so that it can be rotated with no signal. A log that
        // cannot be written must not stop the server.
        match &self.file {
            Some(path) => open(path).and_then(|mut file| file.write_all(line.as_bytes())).ok(),
            None => io::stdout().write_all(line.as_bytes()).ok(),
        };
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
    format!(
        "{pid}:{role} {} {mark} {}\n",
        time.format("%d %b %Y %H:%M:%S%.3f"),
        one_line(record.args())
    )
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
        assert_eq!(
            line(42, 'M', time, &record),
            "42:M 04 Mar 2026 05:06:07.008 # é\\r\\n\\u{1b}[2J\n"
        );
    }
}
