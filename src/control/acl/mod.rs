//! Users, and what each may do.
//!
//! The rules are the same for a server and a sentinel. Each brings its own [`Catalog`] of commands.

mod absent;
mod advice;
mod catalog;
mod commands;
mod declarations;
mod patterns;
mod selector;
#[cfg(test)]
mod tests;
mod user;

use std::sync::{Arc, LazyLock};

use rpds::RedBlackTreeMapSync;

pub use absent::is_known_elsewhere;
pub use catalog::{Catalog, Declared, Listing};
pub use declarations::{DeclarationError, FileError, UsersError, is_declaration};
pub use selector::{Denial, Reason, Request, Selector};
pub use user::User;

use super::Config;
use super::config::ChannelDefault;

pub const DEFAULT_NAME: &[u8] = b"default";
const MAX_USERS: usize = 100_000;
const MAX_NAME_LEN: usize = 4096;

/// Stays with a user through every change, and is never given to another.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct UserId(u32);

impl UserId {
    pub const DEFAULT: Self = Self(0);
}

/// What the meaning of a rule depends on.
#[derive(Clone, Copy)]
pub struct Dialect {
    catalog: &'static Catalog,
    starts_with_all_channels: bool,
}

impl Dialect {
    pub fn new(catalog: &'static Catalog, config: &Config) -> Self {
        let starts_with_all_channels = config.acl_pubsub_default == ChannelDefault::All;
        Self { catalog, starts_with_all_channels }
    }
}

/// Why a rule was refused, in Redis's words where it has the same refusal.
type Problem = &'static str;

const SYNTAX: Problem = "Syntax error";
const UNKNOWN_NAME: Problem = "Unknown command or category name in ACL";

/// Why a user was left as it was.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ChangeError {
    Name(Problem),
    /// A selector is not closed. This is its first word.
    OpenSelector(Vec<u8>),
    /// `position` counts from 1, and a selector counts once.
    Rule {
        rule: Vec<u8>,
        position: usize,
        problem: Problem,
    },
}

impl ChangeError {
    /// The reply to `ACL SETUSER`.
    pub fn reply(&self) -> Vec<u8> {
        match self {
            Self::Name(problem) => format!("ERR {problem}").into(),
            Self::OpenSelector(start) => {
                [b"ERR Unmatched parenthesis in acl selector starting at '", &start[..], b"'."]
                    .concat()
            }
            Self::Rule { rule, problem, .. } => {
                [b"ERR Error in ACL SETUSER modifier '", &rule[..], b"': ", problem.as_bytes()]
                    .concat()
            }
        }
    }
}

/// Every user. Copies share their structure, so one change does not cost more as users are added.
#[derive(Debug, Clone)]
pub struct Users {
    /// Also in `by_id`. Most connections have it, and find it here without a search.
    default: Arc<User>,
    by_id: RedBlackTreeMapSync<UserId, Arc<User>>,
    ids: RedBlackTreeMapSync<Box<[u8]>, UserId>,
    last_id: UserId,
    /// Only `requirepass` has shaped the default user, so it needs no line in the configuration.
    /// One would override later edits of that directive.
    default_is_implied: bool,
}

impl Default for Users {
    fn default() -> Self {
        Self::new(b"")
    }
}

impl Users {
    /// The default user alone, who may do anything. An empty `requirepass` is none.
    pub fn new(requirepass: &[u8]) -> Self {
        let mut users = Self {
            default: Arc::default(),
            by_id: RedBlackTreeMapSync::new_sync(),
            ids: RedBlackTreeMapSync::new_sync().insert(DEFAULT_NAME.into(), UserId::DEFAULT),
            last_id: UserId::DEFAULT,
            default_is_implied: true,
        };
        users.store(UserId::DEFAULT, User::unrestricted(DEFAULT_NAME));
        users.require_password(requirepass);
        users
    }

    #[inline]
    pub fn default_user(&self) -> &User {
        &self.default
    }

    /// Whether a connection acts as the default user without logging in.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.default.is_enabled && self.default.needs_no_password
    }

    #[inline]
    pub fn contains(&self, id: UserId) -> bool {
        id == UserId::DEFAULT || self.by_id.contains_key(&id)
    }

    /// A user that has been deleted has no name, and may do nothing.
    #[inline]
    pub fn get(&self, id: UserId) -> &User {
        static DELETED: LazyLock<User> = LazyLock::new(User::default);
        match id {
            UserId::DEFAULT => &self.default,
            _ => self.by_id.get(&id).map(Arc::as_ref).unwrap_or_else(|| &DELETED),
        }
    }

    pub fn id_of(&self, name: &[u8]) -> Option<UserId> {
        self.ids.get(name).copied()
    }

    pub fn find(&self, name: &[u8]) -> Option<&User> {
        self.id_of(name).map(|id| self.get(id))
    }

    /// In order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.ids.keys().map(|name| &**name)
    }

    /// In the order of their names.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &User> {
        self.ids.iter().map(|(_, id)| self.get(*id))
    }

    /// An unknown name takes the same work as a wrong password.
    pub fn log_in(&self, name: &[u8], password: &[u8]) -> Option<UserId> {
        let id = self.id_of(name);
        let is_accepted = self.get(id.unwrap_or_default()).accepts(password);
        id.filter(|_| is_accepted)
    }

    /// For a client whose certificate has proved its name.
    pub fn log_in_certified(&self, name: &[u8]) -> Option<UserId> {
        self.id_of(name).filter(|id| self.get(*id).is_enabled)
    }

    /// Makes `password` the default user's only one, or lets it do without if that is empty.
    pub fn require_password(&mut self, password: &[u8]) {
        let mut user = User::clone(&self.default);
        user.set_only_password(password);
        self.store(UserId::DEFAULT, user);
    }

    /// Applies all the rules or none, to a user that is made if need be.
    pub fn change<'a>(
        &mut self,
        name: &[u8],
        rules: impl IntoIterator<Item = &'a [u8]>,
        dialect: Dialect,
    ) -> Result<(), ChangeError> {
        check_name(name)?;
        let user = self.find(name).cloned().unwrap_or_else(|| User::new(name, dialect));
        self.insert(user.with_rules(rules, dialect)?)
    }

    /// Whether there was such a user. The default one stays.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        let id = self.id_of(name).filter(|id| *id != UserId::DEFAULT);
        id.is_some_and(|id| self.ids.remove_mut(name) && self.by_id.remove_mut(&id))
    }

    /// Takes the place of any user of the same name.
    fn insert(&mut self, user: User) -> Result<(), ChangeError> {
        let id = match self.id_of(&user.name) {
            Some(id) => id,
            None => {
                let next = self.last_id.0.checked_add(1).filter(|_| self.ids.size() < MAX_USERS);
                self.last_id = UserId(next.ok_or(ChangeError::Name("There may be 100000 users"))?);
                self.ids.insert_mut(user.name.clone(), self.last_id);
                self.last_id
            }
        };
        self.default_is_implied &= id != UserId::DEFAULT;
        self.store(id, user);
        Ok(())
    }

    fn store(&mut self, id: UserId, mut user: User) {
        user.text.take();
        let user = Arc::new(user);
        if id == UserId::DEFAULT {
            self.default = Arc::clone(&user);
        }
        self.by_id.insert_mut(id, user);
    }
}

fn check_name(name: &[u8]) -> Result<(), ChangeError> {
    if has_separator(name) {
        Err(ChangeError::Name("Usernames can't contain spaces or null characters"))
    } else if name.is_empty() || name.len() > MAX_NAME_LEN {
        Err(ChangeError::Name("A username must have from 1 to 4096 bytes"))
    } else {
        Ok(())
    }
}

/// Whether `word` could not be written to a file as one word.
fn has_separator(word: &[u8]) -> bool {
    word.iter().any(|byte| matches!(byte, 0 | b' ' | b'\t'..=b'\r'))
}
