//! Who may log in, and which commands and channels each user has.

use std::collections::BTreeMap;
use std::fmt::Write as _;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::commands::{self, Row};
use crate::base::glob::Glob;
use crate::spec::Category;

pub(super) const DEFAULT: &str = "default";
const MAX_USERS: usize = 1024;
/// Of one user: passwords, patterns and command rules together.
const MAX_RULES: usize = 1024;
const MAX_RULE_LEN: usize = 4096;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Users {
    pub by_name: BTreeMap<String, User>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct User {
    pub is_enabled: bool,
    pub needs_no_password: bool,
    /// SHA-256, in hexadecimal.
    pub hashes: Vec<String>,
    /// A sentinel has no keys. These are kept for the file.
    pub keys: Vec<String>,
    pub channels: Vec<String>,
    /// Whether each command or `@category` is allowed. The last rule that applies decides.
    commands: Vec<(bool, String)>,
    /// It comes from `requirepass`. A line for it would override a later change of that.
    is_implied: bool,
}

fn hash(password: &[u8]) -> String {
    Sha256::digest(password).iter().fold(String::new(), |mut text, byte| {
        _ = write!(text, "{byte:02x}");
        text
    })
}

fn add(list: &mut Vec<String>, item: &str) {
    if !list.iter().any(|other| other == item) {
        list.push(item.into());
    }
}

impl Users {
    pub fn with_default(mut self, requirepass: &[u8]) -> Self {
        let user = self.by_name.entry(DEFAULT.into()).or_insert_with(|| User {
            is_enabled: true,
            needs_no_password: requirepass.is_empty(),
            hashes: Vec::from_iter((!requirepass.is_empty()).then(|| hash(requirepass))),
            keys: vec!["~*".into()],
            channels: vec!["*".into()],
            commands: vec![(true, "@all".into())],
            is_implied: true,
        });
        if !requirepass.is_empty() && !user.hashes.contains(&hash(requirepass)) {
            log::warn!(
                "The line for user default overrides requirepass; remove that line to use it"
            );
        }
        self
    }

    /// Whether a new connection is logged in as the default user.
    pub fn is_open(&self) -> bool {
        self.by_name.get(DEFAULT).is_some_and(|user| user.is_enabled && user.needs_no_password)
    }

    /// Takes the words after `user` in the file.
    pub fn declare(&mut self, words: &[&[u8]]) -> Result<(), String> {
        let [name, rules @ ..] = words else { return Err("write it as: user NAME RULE...".into()) };
        self.by_name.remove(&*String::from_utf8_lossy(name));
        self.change(name, rules).map_err(|(index, reason)| match index {
            Some(index) => format!("user, rule {}: {reason}", index + 1),
            None => format!("user: {reason}"),
        })
    }

    /// Applies all the rules or none. An error has the index of the rule at fault, if one is.
    pub fn change(
        &mut self,
        name: &[u8],
        rules: &[&[u8]],
    ) -> Result<(), (Option<usize>, &'static str)> {
        let name = str::from_utf8(name).ok().filter(|name| !name.contains([' ', '\0']));
        let name = name.ok_or((None, "Usernames can't contain spaces or null characters"))?;
        let known = self.by_name.get(name);
        if name.len() > MAX_RULE_LEN || known.is_none() && self.by_name.len() >= MAX_USERS {
            return Err((None, "There may be 1024 users, with names of up to 4096 bytes"));
        }
        let mut user = User { is_implied: false, ..known.cloned().unwrap_or_default() };
        for (index, rule) in rules.iter().enumerate() {
            user.apply(rule).map_err(|reason| (Some(index), reason))?;
        }
        self.by_name.insert(name.into(), user);
        Ok(())
    }

    pub fn lines(&self) -> Vec<Vec<Vec<u8>>> {
        let declared = self.by_name.iter().filter(|(_, user)| !user.is_implied);
        declared.map(|(name, user)| user.line(name).into_iter().map(Vec::from).collect()).collect()
    }
}

impl User {
    fn apply(&mut self, rule: &[u8]) -> Result<(), &'static str> {
        const SYNTAX: &str = "Syntax error";
        let count = self.hashes.len() + self.keys.len() + self.channels.len() + self.commands.len();
        if rule.len() > MAX_RULE_LEN || count >= MAX_RULES {
            return Err("A user may have 1024 rules, of up to 4096 bytes each");
        }
        match rule {
            [b'>', password @ ..] => return self.apply(format!("#{}", hash(password)).as_bytes()),
            [b'<', password @ ..] => return self.apply(format!("!{}", hash(password)).as_bytes()),
            [b'(', ..] => return Err("A slotwise sentinel has no selectors; use plain rules"),
            _ => {}
        }
        let rule = str::from_utf8(rule).ok().filter(|rule| !rule.contains(' ')).ok_or(SYNTAX)?;
        let lower = rule.to_ascii_lowercase();
        match (&*lower, rule.split_at_checked(1).unwrap_or_default()) {
            ("on" | "off", _) => self.is_enabled = lower == "on",
            ("nopass" | "resetpass", _) => {
                (self.needs_no_password, self.hashes) = (lower == "nopass", vec![])
            }
            ("reset", _) => *self = Self::default(),
            ("allkeys" | "~*", _) => self.keys = vec!["~*".into()],
            ("resetkeys", _) => self.keys.clear(),
            ("allchannels" | "&*", _) => self.channels = vec!["*".into()],
            ("resetchannels", _) => self.channels.clear(),
            ("allcommands" | "+@all", _) => self.commands = vec![(true, "@all".into())],
            ("nocommands" | "-@all", _) => self.commands.clear(),
            // These are about data. The last two are Valkey's.
            (
                ""
                | "sanitize-payload"
                | "skip-sanitize-payload"
                | "clearselectors"
                | "alldbs"
                | "resetdbs",
                _,
            ) => {}
            (_, ("~" | "%", _)) => add(&mut self.keys, rule),
            (_, ("&", pattern)) => add(&mut self.channels, pattern),
            (_, ("#" | "!", hash)) if hash.len() != 64 || !hash.bytes().all(is_lower_hex) => {
                return Err("The password hash must be exactly 64 characters and contain only \
                            lowercase hexadecimal characters");
            }
            (_, ("#", hash)) => {
                self.needs_no_password = false;
                add(&mut self.hashes, hash);
            }
            (_, ("!", hash)) => {
                let index = self.hashes.iter().position(|known| known == hash);
                self.hashes.remove(
                    index.ok_or(
                        "The password you are trying to remove from the user does not exist",
                    )?,
                );
            }
            (_, (sign @ ("+" | "-"), _)) => {
                let target = &lower[1..];
                let is_known = match target.strip_prefix('@') {
                    Some(name) => Category::ALL.iter().any(|category| category.name() == name),
                    None => commands::rows().any(|row| row.name == target),
                };
                if !is_known {
                    return Err("Unknown command or category name in ACL");
                }
                self.commands.retain(|(_, earlier)| earlier != target);
                self.commands.push((sign == "+", target.into()));
            }
            _ => return Err(SYNTAX),
        }
        Ok(())
    }

    pub fn accepts(&self, password: &[u8]) -> bool {
        let given = hash(password);
        let matches = |known: &String| known.as_bytes().ct_eq(given.as_bytes()).into();
        self.is_enabled && (self.needs_no_password || self.hashes.iter().any(matches))
    }

    pub fn may_run(&self, row: &Row) -> bool {
        let applies = |target: &str| match target.strip_prefix('@') {
            Some(name) => name == "all" || row.categories().iter().any(|it| it.name() == name),
            None => row.name == target || row.parent() == Some(target),
        };
        self.commands.iter().rev().find(|(_, target)| applies(target)).is_some_and(|rule| rule.0)
    }

    pub fn may_use_channel(&self, channel: &[u8]) -> bool {
        let matches =
            |rule: &String| Glob::new(rule.as_bytes()).is_ok_and(|it| it.matches(channel));
        self.channels.iter().any(matches)
    }

    /// A pattern must be one of the user's own.
    pub fn may_use_pattern(&self, pattern: &[u8]) -> bool {
        self.channels.iter().any(|rule| rule == "*" || rule.as_bytes() == pattern)
    }

    pub fn flags(&self) -> Vec<&'static str> {
        let state = if self.is_enabled { "on" } else { "off" };
        [state]
            .into_iter()
            .chain(self.needs_no_password.then_some("nopass"))
            .chain(["sanitize-payload"])
            .collect()
    }

    pub fn command_rules(&self) -> Vec<String> {
        let has_all = self.commands.first().is_some_and(|(_, target)| target == "@all");
        let spell = |(allows, target): &(bool, String)| {
            format!("{}{target}", if *allows { '+' } else { '-' })
        };
        (!has_all)
            .then(|| "-@all".into())
            .into_iter()
            .chain(self.commands.iter().map(spell))
            .collect()
    }

    pub fn channel_rules(&self) -> Vec<String> {
        self.channels.iter().map(|pattern| format!("&{pattern}")).collect()
    }

    /// The words of the line that declares it.
    pub fn line(&self, name: &str) -> Vec<String> {
        let mut words: Vec<_> =
            ["user", name].into_iter().chain(self.flags()).map(String::from).collect();
        words.extend(self.hashes.iter().map(|hash| format!("#{hash}")));
        words.extend(self.keys.iter().cloned());
        words.extend((self.channels != ["*"]).then(|| "resetchannels".into()));
        [words, self.channel_rules(), self.command_rules()].concat()
    }
}

fn is_lower_hex(byte: u8) -> bool {
    matches!(byte, b'0'..=b'9' | b'a'..=b'f')
}
