//! `slotwise check`: verifies a snapshot or an append-only file, and cuts a damaged tail off.

use std::fs::{self, File};
use std::io::{self, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::scan::{self, BUFFER_LEN, Contents, Expected, Fault, Kind, Scanner, Visitor};
use super::{Failure, Subcommand, about, logger, print};
use crate::base::hash::Map;
use crate::control::Config;
use crate::formats::aof::Ending;
use crate::formats::rdb::RawKey;
use crate::storage::table::Entry;

pub(super) const SUBCOMMAND: Subcommand = Subcommand { define, run };

fn define() -> Command {
    let file = Arg::new("FILE").required(true).value_parser(value_parser!(PathBuf));
    let fix = Arg::new("fix").long("fix").action(ArgAction::SetTrue);
    Command::new("check")
        .about("Verifies a snapshot or an append-only file, and lists all that would not load")
        .arg(file.help("An RDB file, a single AOF, a manifest, or the directory that has one"))
        .arg(fix.help(
            "Cuts the last AOF back to its last whole command or transaction, and keeps what is \
             cut beside it. Stop the server first",
        ))
        .arg(scan::rename_flag())
}

fn run(matches: &ArgMatches) -> Result<(), Failure> {
    let path: &PathBuf = matches.get_one("FILE").expect("it is required");
    let (files, mut scanner) = (scan::files_of(path)?, Scanner::from_flags(matches)?);
    let is_alone = matches!(&files[..], [only] if only == path);
    let (mut failure, mut is_sound) = (None, true);
    for (index, file) in files.iter().enumerate() {
        // Each file is examined, and the last failure is the program's own.
        if let Some(earlier) = failure.take() {
            say(&earlier)?;
        }
        let repair = match matches.get_flag("fix") {
            _ if index + 1 < files.len() => Repair::Impossible,
            true => Repair::Wanted,
            false => Repair::Possible,
        };
        match check(file, is_alone, repair, &mut scanner) {
            Ok(verdict) => say(&format!("{}: {verdict}", file.display()))?,
            Err(cause) => (failure, is_sound) = (Some(about(file)(cause)), false),
        }
    }
    match failure {
        None if is_sound => Ok(()),
        failure => Err(failure.unwrap_or_else(|| about(path)("it would not load"))),
    }
}

fn say(line: &impl std::fmt::Display) -> Result<(), Failure> {
    print(&(logger::one_line(line) + "\n"))
}

/// Of a damaged tail.
#[derive(Clone, Copy)]
enum Repair {
    Impossible,
    Possible,
    Wanted,
}

fn check(
    path: &Path,
    is_alone: bool,
    repair: Repair,
    scanner: &mut Scanner,
) -> Result<String, Failure> {
    let (findings, contents) = Findings::of(path, is_alone, scanner)?;
    let (held, ending) = (findings.describe(&contents), contents.ending);
    let verdict = match (&ending, repair) {
        (Ending::Clean, _) if findings.faults > 0 => Ok(held),
        (Ending::Clean, _) => Ok(format!("ok, {held}")),
        (Ending::Unreadable { .. }, _) => Err(ending.to_string()),
        (Ending::Corrupt { offset: 0, .. }, _) => {
            Err("it is neither an RDB file nor an AOF".into())
        }
        (_, Repair::Impossible) => {
            Err(format!("{ending}; later files build on this one, so it cannot be cut"))
        }
        (Ending::Torn { whole } | Ending::Corrupt { whole, .. }, Repair::Wanted) => {
            let (copy, len) = cut(path, *whole)?;
            let copy = copy.display();
            Ok(format!("{ending}; moved the last {len} bytes to {copy}, which leaves {held}"))
        }
        (Ending::Torn { whole } | Ending::Corrupt { whole, .. }, Repair::Possible) => {
            let len = fs::metadata(path)?.len() - whole;
            Err(format!("{ending}; --fix would cut the last {len} bytes"))
        }
    };
    match verdict {
        Ok(text) | Err(text) if findings.faults > 0 => {
            Err(format!("{text}; {}", refusal(findings.faults)).into())
        }
        verdict => Ok(verdict?),
    }
}

fn refusal(faults: usize) -> String {
    format!("it would not load, for the {} above", counted(faults, "reason"))
}

/// Says what the file holds, and how its commands end. It prints all that would not load, but
/// fails only for a snapshot: a command may be unknown because it was renamed.
pub(super) fn examine(path: &Path, is_alone: bool) -> Result<(String, Ending), Failure> {
    let (findings, contents) = Findings::of(path, is_alone, &mut Scanner::new(&[])?)?;
    match findings.has_faulty_snapshot {
        true => Err(refusal(findings.faults).into()),
        false => Ok((findings.describe(&contents), contents.ending)),
    }
}

/// It prints each fault at once, since there may be millions.
struct Findings<'a> {
    path: &'a Path,
    /// Fingerprints take far less room than names, and at this width never collide.
    keys: Map<u128, ()>,
    last_db: u64,
    faults: usize,
    has_faulty_snapshot: bool,
}

impl<'a> Findings<'a> {
    fn of(
        path: &'a Path,
        is_alone: bool,
        scanner: &mut Scanner,
    ) -> Result<(Self, Contents), Failure> {
        let input = BufReader::with_capacity(BUFFER_LEN, File::open(path)?);
        let mut findings =
            Self { path, keys: Map::default(), last_db: 0, faults: 0, has_faulty_snapshot: false };
        let contents = scanner.scan(input, Expected::of(path, is_alone), &mut findings)?;
        Ok((findings, contents))
    }

    fn describe(&self, contents: &Contents) -> String {
        let keys = counted(self.keys.len(), "key");
        let snapshot = contents.snapshot.map(|dialect| format!("{dialect} with {keys}"));
        let commands = contents.commands.map(|count| counted(count, "command"));
        let mut text = Vec::from_iter(snapshot.into_iter().chain(commands)).join(" and ");
        if contents.has_trailer {
            text += ", then bytes that loading ignores";
        }
        if self.last_db >= Config::default().databases.into() {
            text += &format!(", which needs databases set above {}", self.last_db);
        }
        text
    }
}

impl Visitor for Findings<'_> {
    fn on_key(&mut self, key: RawKey, _: Option<&Entry>) {
        self.last_db = self.last_db.max(key.db);
        if self.keys.insert(xxh3_128_with_seed(key.name, key.db), ()).is_some() {
            self.on_fault(Fault::of_key(key, Kind::Damage, "the key is there twice".into()));
        }
    }

    fn on_commands(&mut self, highest_db: u64) {
        self.last_db = self.last_db.max(highest_db);
    }

    fn on_fault(&mut self, fault: Fault) {
        self.faults += 1;
        self.has_faulty_snapshot |= fault.kind != Kind::Command;
        // The run fails in any case.
        _ = say(&format!("{}: {fault}", self.path.display()));
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Moves all after `whole` bytes to a new file, which is on disk before the old one shrinks.
pub(super) fn cut(path: &Path, whole: u64) -> io::Result<(PathBuf, u64)> {
    let mut file = File::options().read(true).write(true).open(path)?;
    let mut names = (1..).map(|number| path.with_added_extension(format!("cut-{number}")));
    let name = names.find(|name| !name.exists()).expect("the names do not end");
    let mut copy = File::create_new(&name)?;
    copy.set_permissions(file.metadata()?.permissions())?;
    file.seek(SeekFrom::Start(whole))?;
    let len = io::copy(&mut file, &mut copy)?;
    copy.sync_all()?;
    crate::runtime::sync_directory(&name.with_file_name("."))?;
    file.set_len(whole)?;
    file.sync_all()?;
    Ok((name, len))
}
