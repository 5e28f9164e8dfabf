//! `redis-check-rdb` and `redis-check-aof`: `slotwise check` behind their arguments, their exit
//! codes and the phrases that scripts look for.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::ExitCode;

use super::names::Program;
use super::{Failure, check, logger, print, scan};
use crate::formats::aof::{Commands, Ending};
use crate::formats::rdb::{self, Batch, Event, Reader};

const AOF_USAGE: &str =
    "Usage: redis-check-aof [--fix|--truncate-to-timestamp $timestamp] <file.manifest|file.aof>";
/// Far more than the annotations that a server writes between two commands.
const LONGEST_ANNOTATIONS: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Repair {
    None,
    DamagedTail,
    /// Whatever was written after this Unix time.
    After(u64),
}

pub(super) fn rdb(arguments: &[OsString]) -> Result<ExitCode, Failure> {
    match arguments {
        [flag] if flag == "-v" || flag == "--version" => print(&Program::CheckRdb.version_line())?,
        [path] if path != "--help" => return verdict(check_snapshot(path.as_ref())),
        _ => return Err("Usage: redis-check-rdb <rdb-file-name>".into()),
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn aof(arguments: &[OsString]) -> Result<ExitCode, Failure> {
    let (repair, path) = match arguments {
        [flag] if flag == "-v" || flag == "--version" => {
            return verdict(print(&Program::CheckAof.version_line()));
        }
        [path] if path != "--help" => (Repair::None, path),
        [flag, path] if flag == "--fix" => (Repair::DamagedTail, path),
        [flag, time, path] if flag == "--truncate-to-timestamp" => {
            let Ok(time) = time.to_string_lossy().parse() else {
                return verdict(Err("Invalid timestamp; write seconds since 1970".into()));
            };
            (Repair::After(time), path)
        }
        _ => return verdict(Err(AOF_USAGE.into())),
    };
    verdict(check_parts(path.as_ref(), repair))
}

/// These programs report faults on standard output.
fn verdict(outcome: Result<(), Failure>) -> Result<ExitCode, Failure> {
    let Err(fault) = outcome else { return Ok(ExitCode::SUCCESS) };
    say(&fault.to_string()).map(|()| ExitCode::FAILURE)
}

fn say(line: &str) -> Result<(), Failure> {
    print(&(logger::one_line(&line) + "\n"))
}

fn open(path: &Path) -> Result<BufReader<File>, Failure> {
    let file = File::open(path).map(BufReader::new);
    Ok(file.map_err(|error| format!("Cannot open file {}: {error}", path.display()))?)
}

fn check_snapshot(path: &Path) -> Result<(), Failure> {
    say(&format!("[offset 0] Checking RDB file {}", path.display()))?;
    let examined = match rdb::is_rdb(open(path)?.fill_buf()?) {
        true => check::examine(path, true),
        false => Err("Wrong signature trying to load DB from file".into()),
    };
    let (contents, _) =
        examined.or_else(|fault| say("--- RDB ERROR DETECTED ---").and(Err(fault)))?;
    say(&format!("[offset {}] \\o/ RDB looks OK! \\o/", fs::metadata(path)?.len()))?;
    say(&format!("[info] {contents}"))
}

fn check_parts(path: &Path, repair: Repair) -> Result<(), Failure> {
    open(path)?;
    let parts = scan::files_of(path)?;
    let has_manifest = parts != [path];
    say(&format!("Start checking {} AOF", if has_manifest { "Multi Part" } else { "Old-Style" }))?;
    for (index, part) in parts.iter().enumerate() {
        let name = match part.file_name().filter(|_| has_manifest) {
            Some(name) => name.display().to_string(),
            None => part.display().to_string(),
        };
        let size = open(part)?.get_ref().metadata()?.len();
        Part { path: part, name, size, is_last: index + 1 == parts.len() }.check(repair)?;
    }
    if has_manifest { say("All AOF files and manifest are valid") } else { Ok(()) }
}

struct Part<'a> {
    path: &'a Path,
    name: String,
    size: u64,
    is_last: bool,
}

impl Part<'_> {
    fn check(&self, repair: Repair) -> Result<(), Failure> {
        let Self { path, name, size, .. } = self;
        if *size == 0 {
            return say(&format!("AOF {name} is empty"));
        }
        let invalid = |cause: Failure| format!("AOF {name} is not valid: {cause}");
        let (_, ending) = check::examine(path, false).map_err(invalid)?;
        if let Repair::After(time) = repair {
            match first_annotation_after(path, time)? {
                Some(0) => {
                    let fault = format!("has nothing before timestamp {time}, aborting...");
                    return Err(format!("AOF {name} {fault}").into());
                }
                Some(offset) => return self.cut(offset, &format!(" to timestamp {time}")),
                None => say(&format!("Truncate nothing in AOF {name} to timestamp {time}"))?,
            }
        }
        let whole = match ending {
            Ending::Clean => *size,
            Ending::Torn { whole } | Ending::Corrupt { whole, .. } => {
                say(&ending.to_string()).map(|()| whole)?
            }
            Ending::Unreadable { .. } => return Err(invalid(ending.into()).into()),
        };
        let diff = size.saturating_sub(whole);
        say(&format!("AOF analyzed: filename={name}, size={size}, ok_up_to={whole}, diff={diff}"))?;
        if diff == 0 {
            return say(&format!("AOF {name} is valid"));
        }
        if repair != Repair::DamagedTail {
            let advice = "Use the --fix option to try fixing it.";
            return Err(format!("AOF {name} is not valid. {advice}").into());
        }
        if self.is_last {
            let change = format!("from {size} bytes, with {diff} bytes, to {whole} bytes");
            confirm(&format!("This will shrink the AOF {name} {change}"))?;
        }
        self.cut(whole, "")
    }

    fn cut(&self, len: u64, to_what: &str) -> Result<(), Failure> {
        let name = &self.name;
        if !self.is_last {
            let cause = "because it is not the last file";
            return Err(format!("Failed to truncate AOF {name}{to_what} {cause}").into());
        }
        let (copy, _) = check::cut(self.path, len)
            .map_err(|error| format!("Failed to truncate AOF {name}{to_what}: {error}"))?;
        say(&format!("Successfully truncated AOF {name}{to_what}"))?;
        say(&format!("What was cut is in {}", copy.display()))
    }
}

fn confirm(change: &str) -> Result<(), Failure> {
    say(change)?;
    print("Continue? [y/N]: ")?;
    match io::stdin().lock().bytes().next() {
        Some(Ok(b'y' | b'Y')) => Ok(()),
        _ => Err("Aborting...".into()),
    }
}

/// Where the first `#TS:` line with a later time starts. One inside a transaction does not count.
fn first_annotation_after(path: &Path, time: u64) -> Result<Option<u64>, Failure> {
    let (mut input, mut start) = (open(path)?, 0);
    let file = input.get_ref().try_clone()?;
    if rdb::is_rdb(input.fill_buf()?) {
        let (mut reader, mut batch) = (Reader::new(&mut input)?, Batch::default());
        while !matches!(reader.read(&mut batch)?, Event::End) {
            batch.clear();
        }
        start = reader.offset();
    }
    let mut commands = Commands::new(input, start);
    loop {
        // The reader passes over annotations, so they are what lies between two units.
        let next = commands.read().map(|unit| unit.offset()).ok();
        let len = next.unwrap_or(commands.offset()).saturating_sub(start);
        let mut between = vec![0; len.min(LONGEST_ANNOTATIONS) as usize];
        file.read_exact_at(&mut between, start)?;
        for line in between.split_inclusive(|byte| *byte == b'\n') {
            let written = line.strip_prefix(b"#TS:").map(String::from_utf8_lossy);
            if written.and_then(|text| text.trim_end().parse::<u64>().ok()) > Some(time) {
                return Ok(Some(start));
            }
            start += line.len() as u64;
        }
        if next.is_none() {
            return Ok(None);
        }
        start = commands.offset();
    }
}
