//! Users in files: `user` lines of the configuration, and the file that `aclfile` names.
//!
//! No message here quotes a word that could be a password.

use std::collections::BTreeSet;

use super::advice::BadRule;
use super::{ChangeError, DEFAULT_NAME, Dialect, Problem, User, Users, check_name};
use crate::base::privacy::UserData;
use crate::control::config::{Line, Located, NOT_TEXT, Source, USER_DIRECTIVE, lines_of};

/// A file in another format has a fault on every line.
const MAX_FAULTS_SHOWN: usize = 10;

/// Why a line declares no user.
#[derive(Debug, thiserror::Error)]
pub enum DeclarationError {
    #[error("{NOT_TEXT}")]
    NotText,
    #[error("a line must be the word user, a name, and then rules")]
    Malformed,
    #[error("Duplicate user '{}' found; declare each user once", UserData(.0.escape_ascii()))]
    Duplicate(Vec<u8>),
    #[error("{0}")]
    Name(Problem),
    #[error("Unmatched parenthesis in selector definition")]
    OpenSelector,
    #[error("{0}")]
    Rule(BadRule),
    #[error("aclfile is set, so move this user into that file")]
    BesideFile,
}

/// Why there are no users to start with.
#[derive(Debug, thiserror::Error)]
pub enum UsersError {
    #[error(transparent)]
    Line(#[from] Located<DeclarationError>),
    #[error(transparent)]
    File(#[from] FileError),
}

/// The first few faults of an ACL file.
#[derive(Debug, thiserror::Error)]
#[error("{}", Vec::from_iter(.0.iter().map(|fault| format!("{fault}."))).join(" "))]
pub struct FileError(Vec<Located<DeclarationError>>);

pub fn is_declaration(line: &[impl AsRef<[u8]>]) -> bool {
    line.first().is_some_and(|word| word.as_ref().eq_ignore_ascii_case(USER_DIRECTIVE.as_bytes()))
}

impl Users {
    /// The users of the ACL file if there is one, and otherwise those of the `user` lines.
    pub fn at_start(
        lines: &[Line],
        file: Option<&Source>,
        requirepass: &[u8],
        dialect: Dialect,
    ) -> Result<Self, UsersError> {
        let users = match (file, lines.iter().find(|line| is_declaration(&line.words))) {
            (None, _) => Self::configured(lines, requirepass, dialect)?,
            (Some(file), None) => Self::new(b"").replaced_from(file, dialect)?,
            (Some(_), Some(line)) => return Err(line.error(DeclarationError::BesideFile).into()),
        };
        users.warn_if_overriding(requirepass);
        Ok(users)
    }

    /// The users of the `user` lines among `lines`.
    pub fn configured(
        lines: &[Line],
        requirepass: &[u8],
        dialect: Dialect,
    ) -> Result<Self, Located<DeclarationError>> {
        let (mut users, mut seen) = (Self::new(requirepass), BTreeSet::new());
        for line in lines.iter().filter(|line| is_declaration(&line.words)) {
            let words = Vec::from_iter(line.words.iter().map(Vec::as_slice));
            let name = users.declare(&words, dialect).map_err(|why| line.error(why))?;
            // A user from an included file comes again among the lines that a rewrite has added.
            if !seen.insert((line.file(), name)) {
                return Err(line.error(DeclarationError::Duplicate(name.into())));
            }
        }
        Ok(users)
    }

    /// The users of an ACL file, which keep the ids that they have here.
    pub fn replaced_from(&self, file: &Source, dialect: Dialect) -> Result<Self, FileError> {
        if file.text.contains(&0) {
            let fault = Located { place: file.name.clone(), problem: DeclarationError::NotText };
            return Err(FileError(vec![fault]));
        }
        let (mut users, mut seen, mut faults) = (self.clone(), BTreeSet::new(), Vec::new());
        for (line, number) in lines_of(&file.text).zip(1..) {
            // Unlike in the configuration, a quote is a character like any other.
            let words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            let words = Vec::from_iter(words);
            if words.first().is_none_or(|first| first.starts_with(b"#")) {
                continue;
            }
            let problem = match users.declare(&words, dialect) {
                Ok(name) if seen.insert(name) => continue,
                Ok(name) => DeclarationError::Duplicate(name.into()),
                Err(problem) => problem,
            };
            faults.push(Located { place: format!("{}:{number}", file.name), problem });
            if faults.len() == MAX_FAULTS_SHOWN {
                break;
            }
        }
        if !faults.is_empty() {
            return Err(FileError(faults));
        }
        for user in self.iter().filter(|user| !seen.contains(&*user.name)) {
            users.remove(&user.name);
        }
        if !seen.contains(DEFAULT_NAME) {
            log::warn!(
                "{} does not declare the user default, who therefore needs no password and may do \
                 anything",
                file.name
            );
            users.store(super::UserId::DEFAULT, User::unrestricted(DEFAULT_NAME));
        }
        Ok(users)
    }

    /// Takes a whole line, and gives the user's name.
    fn declare<'a>(
        &mut self,
        words: &[&'a [u8]],
        dialect: Dialect,
    ) -> Result<&'a [u8], DeclarationError> {
        let (name, rules) = match words {
            [_, name, rules @ ..] if is_declaration(words) => (*name, rules),
            _ => return Err(DeclarationError::Malformed),
        };
        // Valkey writes that a user has every database, as all do here, and in a sentinel none.
        let is_sentinel = dialect.catalog.find(b"select").is_none();
        let is_moot = |rule: &[u8]| rule == b"alldbs" || is_sentinel && rule == b"resetdbs";
        let kept = rules.iter().copied().filter(|rule| !is_moot(rule));
        let outcome = check_name(name)
            .and_then(|()| User::new(name, dialect).with_rules(kept, dialect))
            .and_then(|user| self.insert(user));
        outcome.map(|()| name).map_err(|error| match error {
            ChangeError::Name(problem) => DeclarationError::Name(problem),
            ChangeError::OpenSelector(_) => DeclarationError::OpenSelector,
            ChangeError::Rule { rule, position, problem } => {
                DeclarationError::Rule(BadRule::new((rule, position), problem, rules, dialect))
            }
        })
    }

    /// The `user` lines that the configuration needs.
    pub fn lines(&self) -> Vec<Vec<Vec<u8>>> {
        let is_needed = |user: &&User| !self.default_is_implied || *user.name != *DEFAULT_NAME;
        self.iter().filter(is_needed).map(User::line).collect()
    }

    /// The text of an ACL file.
    pub fn file(&self) -> Vec<u8> {
        self.iter().flat_map(|user| [user.text(), b"\n"]).flatten().copied().collect()
    }

    /// Warns if `requirepass` is set but has been overridden, which may leave the server open.
    pub fn warn_if_overriding(&self, requirepass: &[u8]) {
        let default = self.default_user();
        if !requirepass.is_empty() && (default.needs_no_password || !default.accepts(requirepass)) {
            log::warn!(
                "requirepass has no effect, since aclfile or a line for user default overrides \
                 it; give the default user its password there"
            );
        }
    }
}
