//! Why a command was refused. Clients match on the text, so it is Redis's, byte for byte.

use std::borrow::Cow;

use crate::base::glob::TooComplex;
use crate::engine::incidents::Incident;
use crate::engine::keyspace::KeyError;
use crate::protocol::resp::Args;

pub type CmdResult<T = ()> = Result<T, CmdError>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CmdError {
    Arity,
    Syntax,
    WrongType,
    NoSuchKey,
    NotInteger,
    NotFloat,
    NotPositive,
    IndexOutOfRange,
    DatabaseOutOfRange,
    InvalidExpireTime,
    NotHeld,
    OutOfMemory,
    /// The command belongs on another node of the cluster, or on none.
    Misrouted(Box<str>),
    /// The whole text, from its code on, of an error that only one family has.
    Text(&'static str),
    /// Likewise, for a text with a number or a client's bytes in it.
    Built(Box<[u8]>),
    /// The user may not run it. With the text, and what to log.
    Denied(Box<(Vec<u8>, Incident)>),
}

impl CmdError {
    pub const LOADING: Self = Self::Text("LOADING Redis is loading the dataset in memory");
    pub const PRIMARY_DOWN: Self = Self::Text(
        "MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.",
    );
    pub const UNBLOCKED: Self = Self::Text("UNBLOCKED client unblocked via CLIENT UNBLOCK");
    pub const ROLE_CHANGED: Self = Self::Text(
        "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)",
    );

    #[cold]
    pub fn joined(pieces: &[&[u8]]) -> Self {
        Self::Built(pieces.concat().into())
    }

    #[cold]
    pub fn formatted(text: String) -> Self {
        Self::Built(text.into_bytes().into())
    }

    /// For a subcommand that exists, but not with these arguments.
    #[cold]
    pub fn subcommand_syntax(args: Args) -> Self {
        Self::joined(&[
            b"ERR unknown subcommand or wrong number of arguments for '",
            &args[1][..args[1].len().min(128)],
            b"'. Try ",
            &args[0].to_ascii_uppercase(),
            b" HELP.",
        ])
    }

    #[cold]
    pub fn not_for_subscribers(command: &str) -> Self {
        Self::formatted(format!(
            "ERR Can't execute '{command}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / \
             RESET are allowed in this context"
        ))
    }

    /// The text on the wire. `command` is the full name of the command that failed.
    pub fn text(&self, command: &str) -> Cow<'_, [u8]> {
        let naming = |lead| Cow::Owned(format!("ERR {lead} '{command}' command").into_bytes());
        let text = match self {
            Self::Arity => return naming("wrong number of arguments for"),
            Self::InvalidExpireTime => return naming("invalid expire time in"),
            Self::Built(text) => return Cow::Borrowed(text),
            Self::Denied(denial) => return Cow::Borrowed(&denial.0),
            Self::Syntax => "ERR syntax error",
            Self::WrongType => "WRONGTYPE Operation against a key holding the wrong kind of value",
            Self::NoSuchKey => "ERR no such key",
            Self::NotInteger => "ERR value is not an integer or out of range",
            Self::NotFloat => "ERR value is not a valid float",
            Self::NotPositive => "ERR value is out of range, must be positive",
            Self::IndexOutOfRange => "ERR index out of range",
            Self::DatabaseOutOfRange => "ERR DB index is out of range",
            Self::NotHeld => "ERR the command used a key that it did not declare",
            Self::OutOfMemory => "OOM command not allowed when used memory > 'maxmemory'.",
            Self::Text(text) => text,
            Self::Misrouted(text) => text,
        };
        Cow::Borrowed(text.as_bytes())
    }
}

impl From<KeyError> for CmdError {
    #[inline]
    fn from(error: KeyError) -> Self {
        match error {
            KeyError::WrongType => Self::WrongType,
            KeyError::NotHeld => Self::NotHeld,
        }
    }
}

impl From<TooComplex> for CmdError {
    fn from(error: TooComplex) -> Self {
        Self::formatted(format!("ERR {error}"))
    }
}
