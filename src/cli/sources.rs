//! Reads the text of configuration files.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::control::config::Source;

/// Far above any real configuration, and soon reached by a data file given by mistake.
const MAX_MEBIBYTES: u64 = 16;

#[derive(Debug, thiserror::Error)]
pub(super) enum ReadError {
    #[error("cannot read {0}: {1}; check the path and its permissions")]
    File(PathBuf, io::Error),
    #[error("cannot read standard input: {0}")]
    Stdin(io::Error),
    #[error("include has a malformed pattern: {}", .0.msg)]
    Pattern(#[from] glob::PatternError),
    #[error(transparent)]
    Directory(#[from] glob::GlobError),
}

pub(super) fn file(path: &Path) -> Result<Source, ReadError> {
    let text =
        File::open(path).and_then(read).map_err(|error| ReadError::File(path.into(), error))?;
    Ok(Source { name: path.display().to_string(), text })
}

pub(super) fn stdin() -> Result<Source, ReadError> {
    let text = read(io::stdin()).map_err(ReadError::Stdin)?;
    Ok(Source { name: "standard input".into(), text })
}

/// The files that an `include` line names. A pattern may match none, and gives them by name.
pub(super) fn included(dir: &Path, pattern: &Path) -> Result<Vec<Source>, ReadError> {
    let Some(pattern) = pattern.to_str().filter(|text| text.contains(['*', '?', '['])) else {
        return Ok(vec![file(&dir.join(pattern))?]);
    };
    let pattern = Path::new(&glob::Pattern::escape(&dir.to_string_lossy())).join(pattern);
    // As in a shell, wildcards pass over the hidden files that editors leave behind.
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    glob::glob_with(&pattern.to_string_lossy(), options)?.map(|path| file(&path?)).collect()
}

fn read(input: impl Read) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    let mut input = input.take((MAX_MEBIBYTES << 20) + 1);
    input.read_to_end(&mut text)?;
    if input.limit() == 0 {
        return Err(io::Error::other(format!("it is larger than {MAX_MEBIBYTES} MiB")));
    }
    Ok(text)
}
