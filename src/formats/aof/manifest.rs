//! The list of files that make up an append-only file.
//!
//! ```text
//! file appendonly.aof.2.base.rdb seq 2 type b
//! file appendonly.aof.2.incr.aof seq 2 type i
//! ```

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;

use crate::base::{integer, words};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Part {
    /// A file in the manifest's own directory.
    pub name: OsString,
    pub seq: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Manifest {
    /// A snapshot, or commands, or one after the other.
    pub base: Option<Part>,
    /// Files that a rewrite has replaced, and that have yet to be deleted.
    pub history: Vec<Part>,
    /// In ascending order.
    pub increments: Vec<Part>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("at line {line}: {cause}")]
pub struct ManifestError {
    pub line: usize,
    pub cause: &'static str,
}

impl Manifest {
    pub fn parse(text: &[u8]) -> Result<Self, ManifestError> {
        let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
        let mut manifest = Self::default();
        for (line, number) in text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).zip(1..) {
            if !line.is_empty() && !line.starts_with(b"#") {
                manifest.add(line).map_err(|cause| ManifestError { line: number, cause })?;
            }
        }
        if manifest == Self::default() {
            return Err(ManifestError { line: 1, cause: "the manifest lists no file" });
        }
        Ok(manifest)
    }

    /// The files to load, in order.
    pub fn parts(&self) -> impl DoubleEndedIterator<Item = &Part> {
        self.base.iter().chain(&self.increments)
    }

    fn add(&mut self, line: &[u8]) -> Result<(), &'static str> {
        let words = words::split(line).or(Err("its quotes are unbalanced"))?;
        let (pairs, []) = words.as_chunks() else { return Err("a word has no value") };
        if pairs.iter().filter(|[name, _]| name.eq_ignore_ascii_case(b"file")).count() > 1 {
            return Err("it has several files, and each needs a line that ends in a line feed");
        }
        let value = |key: &[u8]| {
            let pair = pairs.iter().rfind(|[name, _]| name.eq_ignore_ascii_case(key));
            pair.map(|[_, value]| &value[..]).ok_or("it needs a file, a seq and a type")
        };
        let name = value(b"file")?;
        if matches!(name, b"" | b"." | b"..") || name.iter().any(|byte| b"/\\\0".contains(byte)) {
            return Err("the file must be a name, not a path");
        }
        let seq = integer::parse(value(b"seq")?).filter(|&seq| seq > 0);
        let seq = seq.ok_or("the seq must be a positive integer")? as u64;
        let part = Part { name: OsStr::from_bytes(name).into(), seq };
        match &value(b"type")?.to_ascii_lowercase()[..] {
            b"b" if self.base.is_some() => return Err("there is already a base file"),
            b"b" => self.base = Some(part),
            b"h" => self.history.push(part),
            b"i" if self.increments.last().is_some_and(|last| last.seq >= seq) => {
                return Err("the seq must be above that of the increment before");
            }
            b"i" => self.increments.push(part),
            _ => return Err("the type must be b, h or i"),
        }
        Ok(())
    }
}

/// The text of the file.
impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lists = [(self.base.as_slice(), 'b'), (&self.history, 'h'), (&self.increments, 'i')];
        for (parts, kind) in lists {
            for Part { name, seq } in parts {
                let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"'\\".contains(byte);
                match name.as_bytes() {
                    bytes if bytes.iter().all(is_plain) => write!(f, "file {}", name.display())?,
                    bytes => write!(f, "file {}", words::quote(bytes))?,
                }
                writeln!(f, " seq {seq} type {kind}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "file a.2.base.rdb seq 2 type b\nfile \"it's a\\xff\" seq 1 type h\n\
                         file a.2.incr.aof seq 2 type i\n";

    #[test]
    fn an_edited_manifest_reads_as_a_clean_one() {
        let edited = "\u{feff}# note\r\n\r\nFILE a.2.base.rdb\tseq 2 type B \r\n\
                      type i seq 2 file 'a.2.incr.aof' startoffset 7 endoffset 9\r\n\
                      file \"it's a\\xff\" seq 1 type h";
        assert_eq!(Manifest::parse(edited.as_bytes()).unwrap().to_string(), CLEAN);
        assert_eq!(Manifest::parse(CLEAN.as_bytes()).unwrap().parts().count(), 2);
    }

    #[test]
    fn a_bad_line_is_named_with_its_cause() {
        for (line, cause) in [
            ("file ../x seq 3 type i", "not a path"),
            ("file .. seq 3 type i", "not a path"),
            ("file x seq 2 type i", "above"),
            ("file x seq 0 type h", "positive"),
            ("file x seq 3 type b", "already"),
            ("file x seq 3 type z", "b, h or i"),
            ("file x seq 3", "needs"),
            ("file x seq 3 type i\rfile y seq 4 type i", "several files"),
            ("file x seq 3 type", "no value"),
            ("file \"x seq 3 type i", "quotes"),
        ] {
            let error = Manifest::parse(format!("{CLEAN}{line}\n").as_bytes()).unwrap_err();
            assert!(error.line == 4 && error.cause.contains(cause), "{line}: {error}");
        }
        assert!(Manifest::parse(b"# nothing\n").is_err());
    }
}
