//! `slotwise check`: verifies a snapshot or an append-only file, and cuts a damaged tail off.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{Failure, Subcommand, about, logger, print};
use crate::base::hash::Map;
use crate::control::Config;
use crate::formats::aof::{Commands, Ending, Manifest};
use crate::formats::rdb::{self, Batch, Cause, Event, Reader};

const BUFFER_LEN: usize = 256 * 1024;

pub(super) const SUBCOMMAND: Subcommand = Subcommand { define, run };

fn define() -> Command {
    let file = Arg::new("FILE").required(true).value_parser(value_parser!(PathBuf));
    let fix = Arg::new("fix").long("fix").action(ArgAction::SetTrue);
    Command::new("check")
        .about("Verifies a snapshot or an append-only file")
        .arg(file.help("An RDB file, a single AOF, a manifest, or the directory that has one"))
        .arg(fix.help(
            "Cuts the last AOF back to its last whole command or transaction, and keeps what is \
             cut beside it. Stop the server first",
        ))
}

fn run(matches: &ArgMatches) -> Result<(), Failure> {
    let path: &PathBuf = matches.get_one("FILE").expect("it is required");
    let files = files_of(path)?;
    let may_be_snapshot_alone = matches!(&files[..], [only] if only == path);
    for (index, file) in files.iter().enumerate() {
        let (contents, ending) = examine(file, may_be_snapshot_alone).map_err(about(file))?;
        let verdict = match ending {
            Ending::Clean => format!("ok, {contents}"),
            Ending::Unreadable { .. } => return Err(about(file)(ending.to_string())),
            Ending::Corrupt { offset: 0, .. } => {
                return Err(about(file)("it is neither an RDB file nor an AOF"));
            }
            _ if index + 1 < files.len() => {
                let advice = "later files build on this one, so it cannot be cut";
                return Err(about(file)(format!("{ending}; {advice}")));
            }
            Ending::Torn { whole } | Ending::Corrupt { whole, .. } if matches.get_flag("fix") => {
                let (copy, len) = cut(file, whole).map_err(about(file))?;
                let copy = copy.display();
                format!("{ending}; moved the last {len} bytes to {copy}, which leaves {contents}")
            }
            Ending::Torn { whole } | Ending::Corrupt { whole, .. } => {
                let len = fs::metadata(file).map_err(about(file))?.len() - whole;
                return Err(about(file)(format!("{ending}; --fix would cut the last {len} bytes")));
            }
        };
        print(&format!("{}\n", logger::one_line(&format!("{}: {verdict}", file.display()))))?;
    }
    Ok(())
}

/// The files that `path` stands for, in the order in which they load.
pub(super) fn files_of(path: &Path) -> Result<Vec<PathBuf>, Failure> {
    let is_manifest = |path: &Path| path.extension().is_some_and(|it| it == "manifest");
    if path.is_dir() {
        let mut manifests = Vec::new();
        for entry in fs::read_dir(path).map_err(about(path))? {
            let entry = entry.map_err(about(path))?;
            // A rewrite that was interrupted leaves a temporary one.
            let is_temporary = entry.file_name().as_encoded_bytes().starts_with(b"temp-");
            manifests.extend(Some(entry.path()).filter(|it| is_manifest(it) && !is_temporary));
        }
        return match &manifests[..] {
            [manifest] if !manifest.is_dir() => files_of(manifest),
            [_, _, ..] => Err(about(path)("it has several manifests; name one of them")),
            _ => Err(about(path)("it has no manifest; name an AOF directory or a file")),
        };
    }
    if !is_manifest(path) {
        return Ok(vec![path.into()]);
    }
    let mut text = Vec::new();
    File::open(path).and_then(|mut file| file.read_to_end(&mut text)).map_err(about(path))?;
    let manifest = Manifest::parse(&text).map_err(about(path))?;
    Ok(manifest.parts().map(|part| path.with_file_name(&part.name)).collect())
}

/// Says what the file holds, and how its commands end.
pub(super) fn examine(
    path: &Path,
    may_be_snapshot_alone: bool,
) -> Result<(String, Ending), Failure> {
    let mut input = BufReader::with_capacity(BUFFER_LEN, File::open(path)?);
    let (mut contents, mut offset) = (String::new(), 0);
    let is_named_rdb = path.extension().is_some_and(|extension| extension == "rdb");
    if is_named_rdb || rdb::is_rdb(input.fill_buf()?) {
        let mut reader = Reader::new(&mut input)?;
        let (keys, is_preamble) = examine_snapshot(&mut reader)?;
        contents = format!("{} with {}", reader.dialect(), counted(keys, "key"));
        offset = reader.offset();
        // Loading a snapshot ignores whatever follows it.
        let is_alone = may_be_snapshot_alone && !is_preamble;
        match input.fill_buf()?.first() {
            None => return Ok((contents, Ending::Clean)),
            Some(byte) if is_alone && !b"*#".contains(byte) => {
                return Ok((contents + ", then bytes that loading ignores", Ending::Clean));
            }
            Some(_) => contents += " and ",
        }
    }
    let (mut commands, mut count) = (Commands::new(input, offset), 0);
    loop {
        match commands.read() {
            Ok(unit) => count += unit.commands().len(),
            Err(ending) => return Ok((contents + &counted(count, "command"), ending)),
        }
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Counts the keys, and says whether the snapshot is marked as the start of an AOF.
fn examine_snapshot(reader: &mut Reader<impl BufRead>) -> Result<(usize, bool), rdb::Error> {
    let (limits, mut batch) = (Config::default().value_limits(), Batch::default());
    // Fingerprints take far less room than names, and at this width never collide.
    let (mut seen, mut is_preamble) = (Map::default(), false);
    loop {
        batch.clear();
        match reader.read(&mut batch)? {
            Event::End => return Ok((seen.len(), is_preamble)),
            Event::Aux { name, value } if matches!(&name[..], b"aof-preamble" | b"aof-base") => {
                is_preamble = value == b"1";
            }
            _ => {}
        }
        for key in batch.iter() {
            let is_empty = rdb::decode(key, &limits)?.is_none();
            if !is_empty && seen.insert(xxh3_128_with_seed(key.name, key.db), ()).is_some() {
                let cause = Cause::Corrupt("the key is there twice");
                return Err(rdb::Error { offset: key.offset, key: Some(key.name.into()), cause });
            }
        }
    }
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
