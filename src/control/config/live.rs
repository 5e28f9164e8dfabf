//! Reading and changing the settings of a running server, by name.

use std::collections::BTreeMap;

use super::{ApplyError, Change, Config, Directive, Notice, Syntax, ValueError};
use crate::base::glob::Glob;

/// The longest value that `CONFIG SET` takes.
const MAX_VALUE_LEN: usize = 64 << 10;
const IMMUTABLE: ValueError = ValueError::Rule("can't set immutable config");
const PROTECTED: ValueError = ValueError::Rule("can't set protected config");
const DUPLICATE: ValueError = ValueError::Rule("duplicate parameter");

/// Why `CONFIG SET` changed nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SetError<'a> {
    Unknown { name: &'a [u8] },
    Failed { name: &'a [u8], reason: ValueError },
}

impl From<ApplyError> for SetError<'_> {
    fn from(ApplyError { directive, reason }: ApplyError) -> Self {
        Self::Failed { name: directive.as_bytes(), reason }
    }
}

fn parameter(name: &[u8]) -> Option<(&'static str, &'static Directive)> {
    Directive::find(name).filter(|(_, directive)| directive.change != Change::FileOnly)
}

impl Config {
    /// The names that match any of `patterns`, with their values.
    ///
    /// As in Redis, an exact name comes back in the letter case that it was asked in.
    pub fn matching<'a>(
        &self,
        patterns: impl IntoIterator<Item = &'a [u8]>,
    ) -> Vec<(&'a [u8], Vec<u8>)> {
        let mut unmatched: BTreeMap<_, _> = Directive::by_name()
            .filter(|(_, directive)| directive.change != Change::FileOnly)
            .collect();
        let mut found = Vec::new();
        for pattern in patterns {
            let is_exact = memchr::memchr3(b'*', b'?', b'[', pattern).is_none();
            // A pattern that is too complex is also too long for any name.
            let glob = Glob::ignoring_case(pattern).ok();
            unmatched.retain(|name, directive| {
                let is_hidden = directive.hidden || directive.valkey_name == Some(name);
                let name = name.as_bytes();
                let matches = if is_exact {
                    pattern.eq_ignore_ascii_case(name)
                } else {
                    !is_hidden && glob.as_ref().is_some_and(|glob| glob.matches(name))
                };
                if matches {
                    found.push((if is_exact { pattern } else { name }, directive.get(self)));
                }
                !matches
            });
        }
        found
    }

    /// These settings with each name set to its value, and what to log about the change.
    pub fn with<'a>(
        &self,
        changes: impl IntoIterator<Item = (&'a [u8], &'a [u8])>,
        may_set_protected: bool,
    ) -> Result<(Self, Vec<Notice>), SetError<'a>> {
        // Redis looks at every name before any value.
        let mut accepted: Vec<(&str, &Directive, &[u8])> = Vec::new();
        for (name, value) in changes {
            let (known, directive) = parameter(name).ok_or(SetError::Unknown { name })?;
            let reason = match directive.change {
                Change::Immutable => IMMUTABLE,
                Change::Protected if !may_set_protected => PROTECTED,
                _ if accepted.iter().any(|(other, ..)| *other == known) => DUPLICATE,
                _ => {
                    accepted.push((known, directive, value));
                    continue;
                }
            };
            return Err(SetError::Failed { name, reason });
        }

        let mut config = self.clone();
        let mut first_used = Vec::new();
        for (name, directive, value) in accepted {
            let failed = |reason| SetError::Failed { name: name.as_bytes(), reason };
            config.set(directive, value).map_err(failed)?;
            config.note_tls_reload(name);
            if directive.is_default(self) && !directive.is_default(&config) {
                first_used.push(directive);
            }
        }
        let notices = Notice::about(&first_used, &config);
        Ok((config, notices))
    }

    fn set(&mut self, directive: &Directive, value: &[u8]) -> Result<(), ValueError> {
        if value.len() > MAX_VALUE_LEN {
            return Err(ValueError::TooLong(MAX_VALUE_LEN));
        }
        let words = match directive.syntax {
            Syntax::List { .. } => value.split(|&byte| byte == b' ').map(Vec::from).collect(),
            _ => vec![value.into()],
        };
        if directive.change == Change::Restart {
            let mut trial = self.clone();
            directive.set(&mut trial, &words, b"")?;
            let unchanged = directive.get(&trial) == directive.get(self);
            return if unchanged { Ok(()) } else { Err(IMMUTABLE) };
        }
        directive.set(self, &words, b"")?;
        directive.lacks(self).map(ValueError::Lacks).map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(config: &Config, name: &str, value: &str) -> Result<(Config, Vec<Notice>), ValueError> {
        config.with([(name.as_bytes(), value.as_bytes())], true).map_err(|error| match error {
            SetError::Unknown { .. } => panic!("{name} is unknown"),
            SetError::Failed { reason, .. } => reason,
        })
    }

    fn names(patterns: &[&'static str]) -> Vec<&'static str> {
        let found = Config::default().matching(patterns.iter().map(|pattern| pattern.as_bytes()));
        found.into_iter().map(|(name, _)| str::from_utf8(name).unwrap()).collect()
    }

    #[test]
    fn each_name_is_listed_once() {
        assert_eq!(names(&["HZ", "h?", "nothing"]), ["HZ"]);
        assert_eq!(names(&["LIST-max-*"]), ["list-max-listpack-size", "list-max-ziplist-size"]);
        assert_eq!(names(&["key-load-del*", "rename-command"]), [""; 0]);
        assert_eq!(names(&["key-load-delay"]), ["key-load-delay"]);
    }

    #[test]
    fn values_are_shown_as_redis_shows_them() {
        for (name, given, shown) in [
            ("maxmemory", "1Mb", "1048576"),
            ("hz", "0", "1"),
            ("appendfsync", "ALWAYS", "always"),
            ("tls-auth-clients-user", "cn", "CN"),
            ("notify-keyspace-events", "KEA", "AKE"),
            ("notify-keyspace-events", "g$lshzxetdnmKE", "g$lshzxetdnKEm"),
            ("notify-keyspace-events", "EKSTIVocamng$lshzxetd", "AnocKEmSTIV"),
            ("shutdown-on-sigint", "now default nosave", "nosave now"),
            ("shutdown-on-sigterm", "FAILOVER safe save", "save safe failover"),
            ("latency-tracking-info-percentiles", "50.00 99.1234567", "50 99.123457"),
            ("latency-tracking-info-percentiles", "", ""),
        ] {
            let (config, _) = with(&Config::default(), name, given).unwrap();
            assert_eq!(config.matching([name.as_bytes()])[0].1, shown.as_bytes(), "{name} {given}");
        }
    }

    #[test]
    fn setting_what_is_shown_changes_nothing() {
        let config = Config { shards: Some(4), ..Config::default() };
        for (name, value) in config.matching([&b"*"[..]]) {
            let (name, directive) = parameter(name).unwrap();
            let expected = match directive.change {
                Change::Immutable => Err(IMMUTABLE),
                _ => Ok((config.clone(), Vec::new())),
            };
            assert_eq!(with(&config, name, str::from_utf8(&value).unwrap()), expected, "{name}");
        }
    }

    #[test]
    fn protected_parameters_need_permission() {
        let config = Config::default();
        let change = [(&b"dbfilename"[..], &b"other.rdb"[..])];
        assert!(config.with(change, true).is_ok());
        let Err(SetError::Failed { name, reason }) = config.with(change, false) else { panic!() };
        assert_eq!((name, &*reason.to_string()), (change[0].0, "can't set protected config"));
    }

    #[test]
    fn a_warning_comes_with_the_first_use_only() {
        let (config, notices) = with(&Config::default(), "dynamic-hz", "no").unwrap();
        assert_eq!(notices.len(), 1);
        assert_eq!(with(&config, "dynamic-hz", "no").unwrap().1, []);
    }

    #[test]
    fn a_value_has_a_limit() {
        let outcome = with(&Config::default(), "masterauth", &"x".repeat(MAX_VALUE_LEN + 1));
        assert_eq!(outcome.unwrap_err().to_string(), "argument must be at most 65536 bytes long");
    }
}
