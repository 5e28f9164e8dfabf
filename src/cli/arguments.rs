//! The command line, read as redis-server reads it.
//!
//! A flag parser cannot do this: any directive is a flag, with any number of values, and the
//! first of them may itself start with `--`.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use crate::base::words;

/// The image sets this, since the official one has another default than Redis.
const PROTECTED_MODE: &str = "SLOTWISE_PROTECTED_MODE";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum UsageError {
    #[error("a flag has unbalanced quotes; give its value as its own argument")]
    UnbalancedQuotes,
    #[error("unexpected {0}; write slotwise [FILE] [--directive value ...], or see --help")]
    Unexpected(String),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Request {
    Help,
    Version,
    Serve(Arguments),
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Arguments {
    pub(super) file: Option<PathBuf>,
    pub(super) reads_stdin: bool,
    /// Each flag as the words of a configuration line.
    pub(super) flags: Vec<Vec<Vec<u8>>>,
}

impl Arguments {
    pub(super) fn asks_for_sentinel(&self) -> bool {
        let mut names = self.flags.iter().filter_map(|flag| flag.first());
        names.any(|name| name.eq_ignore_ascii_case(b"sentinel"))
    }
}

/// A line that the file and the flags override, and the variable that it comes from.
pub(super) fn inherited_default() -> Option<([Vec<u8>; 2], &'static str)> {
    let value = env::var_os(PROTECTED_MODE).filter(|value| !value.is_empty())?;
    Some((["protected-mode".into(), value.into_vec()], PROTECTED_MODE))
}

pub(super) fn parse(arguments: impl Iterator<Item = OsString>) -> Result<Request, UsageError> {
    let mut arguments = arguments.map(OsString::into_vec).peekable();
    let file = arguments.next_if(|first| !first.starts_with(b"-"));
    let mut parsed = Arguments {
        file: file.map(|path| OsString::from_vec(path).into()),
        ..Arguments::default()
    };

    while let Some(argument) = arguments.next() {
        match (&argument[..], parsed.flags.last_mut()) {
            (b"--help", _) | (b"-h", None) => return Ok(Request::Help),
            (b"--version", _) | (b"-v", None) => return Ok(Request::Version),
            (b"-", flag) if flag.is_none() || arguments.peek().is_none() => {
                parsed.reads_stdin = true
            }
            ([b'-', b'-', line @ ..], _) => {
                let mut flag = words::split(line).or(Err(UsageError::UnbalancedQuotes))?;
                if let [name] = &flag[..]
                    && !name.eq_ignore_ascii_case(b"sentinel")
                {
                    flag.extend(if name.eq_ignore_ascii_case(b"save") {
                        // Scripts that expand an empty list of save points give a bare `--save`.
                        Some(arguments.next_if(|next| !next.starts_with(b"--")).unwrap_or_default())
                    } else {
                        arguments.next()
                    });
                }
                parsed.flags.push(flag);
            }
            (_, Some(flag)) => flag.push(argument),
            (_, None) => return Err(UsageError::Unexpected(words::quote(&argument))),
        }
    }
    Ok(Request::Serve(parsed))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(arguments: &[&str]) -> Result<Request, UsageError> {
        parse(arguments.iter().map(OsString::from))
    }

    fn served(arguments: &[&str]) -> Arguments {
        match request(arguments) {
            Ok(Request::Serve(arguments)) => arguments,
            other => panic!("{arguments:?} gave {other:?}"),
        }
    }

    #[test]
    fn flags_become_lines() {
        let cases: &[(&[&str], &[&str])] = &[
            (&["--bind", "::1", "-*", "--port", "1"], &["bind|::1|-*", "port|1"]),
            (
                &["--requirepass", "--help", "--masterauth", "-"],
                &["requirepass|--help", "masterauth|-"],
            ),
            (&["--port 1", "--requirepass", "a 'b"], &["port|1", "requirepass|a 'b"]),
            (&["--save", "--SAVE", "60", "1", "--save"], &["save|", "SAVE|60|1", "save|"]),
            (&["--port"], &["port"]),
            (&["--sentinel", "--port", "1"], &["sentinel", "port|1"]),
        ];
        for (arguments, lines) in cases {
            let flags = served(arguments).flags.into_iter().map(|flag| flag.join(&b'|'));
            assert!(flags.eq(lines.iter().map(|line| line.as_bytes())), "{arguments:?}");
        }
    }

    #[test]
    fn the_file_comes_first_and_a_dash_first_or_last() {
        let flags = vec![vec![b"port".to_vec(), b"1".to_vec()]];
        let piped = Arguments { file: None, reads_stdin: true, flags };
        assert_eq!(served(&["-", "--port", "1"]), piped);
        let both = Arguments { file: Some("a.conf".into()), ..piped };
        assert_eq!(served(&["a.conf", "--port", "1", "-"]), both);
        let refusal = |arguments| request(arguments).unwrap_err().to_string();
        assert!(refusal(&["a.conf", "b.conf"]).starts_with(r#"unexpected "b.conf""#));
        assert!(refusal(&["-p", "1"]).starts_with(r#"unexpected "-p""#));
    }

    #[test]
    fn help_and_version_need_nothing_else() {
        assert_eq!(request(&["--port", "1", "--help"]), Ok(Request::Help));
        assert_eq!(request(&["-v"]), Ok(Request::Version));
    }
}
