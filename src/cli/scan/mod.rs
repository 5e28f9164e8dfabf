//! Reads a snapshot or an append-only file to its end, and finds all that would not load.

mod commands;
mod fault;
mod libraries;

use std::fs::{self, File};
use std::io::{BufRead, Read};
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches};

use self::commands::Vetter;
pub(super) use self::fault::{Fault, Kind};
use super::{Failure, about};
use crate::control::Config;
use crate::engine::context::Names;
use crate::formats::aof::{Commands, Ending, Manifest};
use crate::formats::rdb::{self, Batch, Cause, Dialect, Event, RawKey, Reader};
use crate::storage::table::Entry;

pub(super) const BUFFER_LEN: usize = 256 * 1024;

pub(super) trait Visitor {
    /// There is no `entry` for a key that would not load, whose fault follows.
    fn on_key(&mut self, key: RawKey, entry: Option<&Entry>);
    fn on_aux(&mut self, _name: &[u8], _value: &[u8]) {}
    /// After the commands of a file, with the highest database that they use.
    fn on_commands(&mut self, _highest_db: u64) {}
    fn on_fault(&mut self, fault: Fault);
}

/// What a file is taken for.
#[derive(Debug, Clone, Copy)]
pub(super) struct Expected {
    /// It is refused if it does not start as one.
    pub(super) is_snapshot: bool,
    /// No manifest lists it.
    pub(super) is_alone: bool,
}

impl Expected {
    pub(super) fn of(path: &Path, is_alone: bool) -> Self {
        Self { is_snapshot: path.extension().is_some_and(|it| it == "rdb"), is_alone }
    }
}

pub(super) struct Contents {
    pub(super) snapshot: Option<Dialect>,
    /// `None` if it is a snapshot and nothing else.
    pub(super) commands: Option<usize>,
    /// Bytes follow the snapshot, which loading ignores.
    pub(super) has_trailer: bool,
    pub(super) ending: Ending,
}

pub(super) fn rename_flag() -> Arg {
    let flag = Arg::new("rename-command").long("rename-command").value_names(["OLD", "NEW"]);
    flag.action(ArgAction::Append).help("As the server's directive, for an AOF that has such names")
}

/// It keeps what one file of an AOF passes on to the next.
pub(super) struct Scanner {
    vetter: Vetter,
}

impl Scanner {
    /// `renames` are those of `rename-command`, since a file has each command as it was sent.
    pub(super) fn new(renames: &[(Vec<u8>, Vec<u8>)]) -> Result<Self, Failure> {
        let names = [renames, &[]].map(|renames| Names::new(crate::commands::table(), renames));
        let [renamed, original] = names;
        Ok(Self { vetter: Vetter::new([renamed?, original?]) })
    }

    pub(super) fn from_flags(matches: &ArgMatches) -> Result<Self, Failure> {
        let words =
            Vec::from_iter(matches.get_many::<String>("rename-command").into_iter().flatten());
        let pairs = words
            .as_chunks()
            .0
            .iter()
            .map(|[old, new]| (old.as_bytes().into(), new.as_bytes().into()));
        Self::new(&Vec::from_iter(pairs))
    }

    /// An error is damage past which the next record cannot be found.
    pub(super) fn scan(
        &mut self,
        mut input: impl BufRead,
        expected: Expected,
        visitor: &mut impl Visitor,
    ) -> Result<Contents, Failure> {
        let mut contents =
            Contents { snapshot: None, commands: None, has_trailer: false, ending: Ending::Clean };
        let mut offset = 0;
        if expected.is_snapshot || rdb::is_rdb(input.fill_buf()?) {
            let mut reader = Reader::new(&mut input)?;
            let is_preamble = self.scan_snapshot(&mut reader, visitor)?;
            (contents.snapshot, offset) = (Some(reader.dialect()), reader.offset());
            match input.fill_buf()?.first() {
                None => return Ok(contents),
                Some(byte) if expected.is_alone && !is_preamble && !b"*#".contains(byte) => {
                    return Ok(Contents { has_trailer: true, ..contents });
                }
                Some(_) => {}
            }
        }
        let (mut commands, mut count) = (Commands::new(input, offset), 0);
        self.vetter.begin_file();
        loop {
            match commands.read() {
                Ok(unit) => {
                    count += unit.commands().len();
                    self.vetter.vet(unit, |fault| visitor.on_fault(fault));
                }
                Err(ending) => {
                    visitor.on_commands(self.vetter.highest_db);
                    return Ok(Contents { commands: Some(count), ending, ..contents });
                }
            }
        }
    }

    /// Says whether the snapshot is marked as the start of an AOF.
    fn scan_snapshot(
        &self,
        reader: &mut Reader<impl BufRead>,
        visitor: &mut impl Visitor,
    ) -> Result<bool, rdb::Error> {
        let (limits, mut batch) = (Config::default().value_limits(), Batch::default());
        let mut is_preamble = false;
        loop {
            batch.clear();
            match (reader.offset(), reader.read(&mut batch)?) {
                (_, Event::End) => return Ok(is_preamble),
                (_, Event::Aux { name, value }) => {
                    visitor.on_aux(&name, &value);
                    if matches!(&name[..], b"aof-preamble" | b"aof-base") {
                        is_preamble = value == b"1";
                    }
                }
                (offset, Event::Function(source)) => {
                    if let Some(cause) = libraries::refusal(&source, self.vetter.names()) {
                        let kind = Kind::Unsupported;
                        visitor.on_fault(Fault { offset, db: 0, key: None, cause, kind });
                    }
                }
                _ => {}
            }
            for key in batch.iter() {
                match rdb::decode(key, &limits) {
                    Ok(Some(entry)) => visitor.on_key(key, Some(&entry)),
                    Ok(None) => {}
                    Err(rdb::Error { cause, .. }) => {
                        visitor.on_key(key, None);
                        let is_sound = matches!(cause, Cause::Unsupported(_));
                        let kind = if is_sound { Kind::Unsupported } else { Kind::Damage };
                        visitor.on_fault(Fault::of_key(key, kind, cause.to_string()));
                    }
                }
            }
        }
    }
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
