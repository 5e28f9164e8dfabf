//! Why a setting is refused. No message quotes a value that may be a password.

use std::error::Error;

use crate::protocol::BuiltInModule;

/// A part of Redis that slotwise lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Feature {
    #[error("arrays")]
    Arrays,
    #[error("the --sentinel flag")]
    Sentinel,
    #[error("vector sets")]
    VectorSets,
    #[error("cuckoo filters")]
    CuckooFilters,
    #[error("Valkey's databases in a cluster")]
    ClusterDatabases,
    #[error("Valkey's import mode")]
    ImportMode,
}

/// Something that is wrong at a place in a file or on the command line.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct Located<Problem> {
    pub place: String,
    pub problem: Problem,
}

/// Why a directive does not take a value. The words are Redis's, since clients see them.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ValueError {
    #[error("wrong number of arguments")]
    WordCount,
    #[error("argument must be {0}")]
    Expected(&'static str),
    #[error("argument must be between {} and {} inclusive", .0[0], .0[1])]
    OutOfRange(Box<[i128; 2]>),
    #[error("argument(s) must be one of the following: {}", .0.join(", "))]
    NotOneOf(&'static [&'static str]),
    #[error("argument must be at most {0} bytes long")]
    TooLong(usize),
    #[error("its values add up to more than {0} bytes")]
    TooMany(usize),
    #[error("{directive} can't be a path, just a {kind}")]
    IsPath { directive: &'static str, kind: &'static str },
    #[error("slotwise does not have {0}")]
    Lacks(Feature),
    #[error(
        "The operating system is not able to handle the specified number of clients, try with {0}"
    )]
    TooManyClients(u32),
    /// A refusal that has no variable part.
    #[error("{0}")]
    Rule(&'static str),
}

/// A valid value that the host could not put into effect.
#[derive(Debug, thiserror::Error)]
#[error("{directive}: {reason}")]
pub struct ApplyError {
    pub directive: &'static str,
    pub reason: ValueError,
}

impl ApplyError {
    pub fn new(directive: &'static str, rule: &'static str) -> Self {
        Self { directive, reason: ValueError::Rule(rule) }
    }
}

/// Why the start-up settings cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("{NOT_TEXT}")]
    NotText,
    #[error("unbalanced quotes; close each one and put a space after it")]
    UnbalancedQuotes,
    #[error("include takes one path; quote it if it has spaces")]
    IncludeWordCount,
    #[error("includes are nested {0} deep; check for a file that includes itself")]
    IncludeDepth(usize),
    #[error(transparent)]
    IncludeUnreadable(Box<dyn Error>),
    #[error("unknown directive {quoted}; the nearest name is {nearest}")]
    Unknown { quoted: String, nearest: &'static str },
    #[error("put only a space between {0} and its value")]
    Separator(&'static str),
    #[error("{name}: {}; write it as: {name} {hint}", as_clause(.reason))]
    Value { name: &'static str, reason: ValueError, hint: String },
    #[error("{name}: {}; a comment needs a line of its own", as_clause(.reason))]
    Comment { name: &'static str, reason: ValueError },
    #[error(
        "{name}: {quoted} is not a size; write a whole number, with no space before any unit (k, kb, \
         m, mb, g or gb), such as {example}"
    )]
    Size { name: &'static str, quoted: String, example: String },
    #[error(
        "loadmodule: slotwise cannot load {0}, and has only these modules built in: {built_in}; \
         remove the line if nothing uses that module",
        built_in = Vec::from_iter(BuiltInModule::ALL.iter().map(|module| module.name)).join(", ")
    )]
    Module(String),
    #[error(
        "loadmodule: {module} does not take {quoted}; its arguments, of which each needs a value, are: {known}"
    )]
    ModuleArgument { module: &'static str, quoted: String, known: String },
    #[error("{0} is for a module that slotwise does not have; remove it")]
    OfAbsentModule(String),
    #[error("{name} needs {feature}, which slotwise does not have; remove it{}", or_set(.default))]
    Unsupported { name: &'static str, feature: Feature, default: Option<String> },
    #[error("this is a sentinel's file; start it as: slotwise FILE --sentinel")]
    SentinelFile,
    #[error("replicaof is not allowed in cluster mode; remove it and use CLUSTER REPLICATE")]
    ReplicaInCluster,
    #[error(
        "keep-together is not allowed in cluster mode, where a key's slot decides its place; \
         remove it and use hash tags"
    )]
    GroupsInCluster,
}

pub const NOT_TEXT: &str = "it has NUL bytes, as UTF-16 and binary files do; save it as UTF-8 text";

fn as_clause(reason: &ValueError) -> String {
    reason.to_string().trim_end_matches('.').into()
}

fn or_set(default: &Option<String>) -> String {
    default.iter().map(|default| format!(" or set it to {default}")).collect()
}
