//! One user: how it logs in, and its selectors.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::sync::OnceLock;

use openssl::memcmp;
use openssl::sha::Sha256;

use super::{ChangeError, Denial, Dialect, Problem, Reason, Request, SYNTAX, Selector};
use crate::base::words;
use crate::control::config::USER_DIRECTIVE;

const MAX_PASSWORDS: usize = 1000;
const MAX_SELECTORS: usize = 1000;

#[derive(Debug, Clone, Default)]
pub struct User {
    pub name: Box<[u8]>,
    /// Turning a user off stops new logins, and leaves its connections as they are.
    pub is_enabled: bool,
    pub needs_no_password: bool,
    /// None of the user's requests needs checking.
    pub is_unrestricted: bool,
    /// Only shown, since every payload is checked.
    skips_sanitizing: bool,
    /// SHA-256, always as 64 hexadecimal digits.
    pub hashes: Vec<String>,
    /// The rules outside parentheses.
    pub root: Selector,
    pub selectors: Vec<Selector>,
    /// See [`Self::text`]. A changed copy is stored without it.
    pub(super) text: OnceLock<Box<[u8]>>,
}

impl User {
    pub(super) fn new(name: &[u8], dialect: Dialect) -> Self {
        Self { name: name.into(), root: Selector::new(dialect), ..Self::default() }
    }

    pub(super) fn unrestricted(name: &[u8]) -> Self {
        Self {
            name: name.into(),
            is_enabled: true,
            needs_no_password: true,
            is_unrestricted: true,
            root: Selector::unrestricted(),
            ..Self::default()
        }
    }

    pub(super) fn set_only_password(&mut self, password: &[u8]) {
        self.needs_no_password = password.is_empty();
        self.hashes = Vec::from_iter((!password.is_empty()).then(|| hash(password)));
    }

    /// A selector may come as one word or as several.
    pub(super) fn with_rules<'a>(
        mut self,
        words: impl IntoIterator<Item = &'a [u8]>,
        dialect: Dialect,
    ) -> Result<Self, ChangeError> {
        for (rule, position) in join_selectors(words)?.into_iter().zip(1..) {
            if let Err(problem) = self.apply(&rule, dialect) {
                return Err(ChangeError::Rule { rule: rule.into(), position, problem });
            }
        }
        let is_unrestricted = self.all_selectors().any(Selector::is_unrestricted);
        Ok(Self { is_unrestricted, ..self })
    }

    fn apply(&mut self, rule: &[u8], dialect: Dialect) -> Result<(), Problem> {
        match rule {
            [] => {}
            [b'>', password @ ..] => self.add_hash(hash(password))?,
            [b'<', password @ ..] => self.remove_hash(&hash(password))?,
            [b'#', digits @ ..] => self.add_hash(parse_hash(digits)?.into())?,
            [b'!', digits @ ..] => self.remove_hash(parse_hash(digits)?)?,
            [b'(', rules @ .., b')'] => self.add_selector(rules, dialect)?,
            _ => match &rule.to_ascii_lowercase()[..] {
                b"on" => self.is_enabled = true,
                b"off" => self.is_enabled = false,
                b"nopass" => (self.needs_no_password, self.hashes) = (true, Vec::new()),
                b"resetpass" => (self.needs_no_password, self.hashes) = (false, Vec::new()),
                b"sanitize-payload" => self.skips_sanitizing = false,
                b"skip-sanitize-payload" => self.skips_sanitizing = true,
                b"clearselectors" => self.selectors.clear(),
                b"reset" => *self = Self::new(&self.name, dialect),
                _ => self.root.apply(rule, dialect)?,
            },
        }
        Ok(())
    }

    fn add_hash(&mut self, hash: String) -> Result<(), Problem> {
        self.needs_no_password = false;
        if self.hashes.contains(&hash) {
            return Ok(());
        } else if self.hashes.len() >= MAX_PASSWORDS {
            return Err("A user may have 1000 passwords");
        }
        self.hashes.push(hash);
        Ok(())
    }

    fn remove_hash(&mut self, hash: &str) -> Result<(), Problem> {
        const ABSENT: &str = "The password you are trying to remove from the user does not exist";
        self.hashes.remove(self.hashes.iter().position(|known| known == hash).ok_or(ABSENT)?);
        Ok(())
    }

    fn add_selector(&mut self, rules: &[u8], dialect: Dialect) -> Result<(), Problem> {
        if self.selectors.len() >= MAX_SELECTORS {
            return Err("A user may have 1000 selectors");
        }
        let mut selector = Selector::new(dialect);
        for rule in words::split(rules).map_err(|_| SYNTAX)? {
            selector.apply(&rule, dialect)?;
        }
        self.selectors.push(selector);
        Ok(())
    }

    /// Takes the same time whichever password is right, and however near a wrong one is.
    pub(super) fn accepts(&self, password: &[u8]) -> bool {
        let given = hash(password);
        let matches = |known: &String| memcmp::eq(known.as_bytes(), given.as_bytes());
        let is_known = self.hashes.iter().fold(false, |any, known| any | matches(known));
        self.is_enabled & (self.needs_no_password | is_known)
    }

    fn all_selectors(&self) -> impl Iterator<Item = &Selector> {
        std::iter::once(&self.root).chain(&self.selectors)
    }

    pub fn check(&self, request: Request) -> Result<(), Denial> {
        let Err(mut nearest) = self.root.check(request) else { return Ok(()) };
        for selector in &self.selectors {
            let Err(denial) = selector.check(request) else { return Ok(()) };
            nearest = nearest.max(denial);
        }
        Err(nearest)
    }

    /// Whether a command may go on to read keys that it does not name.
    pub fn lets_read_every_key(&self, request: Request) -> bool {
        self.all_selectors().any(|it| it.reads_every_key() && it.check(request).is_ok())
    }

    /// Whether the user may be subscribed to a channel, or to a pattern.
    pub fn may_subscribe(&self, name: &[u8], is_pattern: bool) -> bool {
        self.all_selectors().any(|selector| selector.may_subscribe(name, is_pattern))
    }

    /// What a client is told, after the error's code. It is not told which key or channel.
    pub fn refusal(&self, denial: Denial, request: Request) -> Vec<u8> {
        match denial.reason {
            Reason::Command => self.explanation(denial, request),
            Reason::Key => "No permissions to access a key".into(),
            Reason::Channel => "No permissions to access a channel".into(),
        }
    }

    /// What `ACL DRYRUN` says.
    pub fn explanation(&self, denial: Denial, request: Request) -> Vec<u8> {
        let (verb, object, kind): (&[u8], _, &[u8]) = match denial.reason {
            Reason::Command => (b"run", request.command.name.as_bytes(), b"command"),
            Reason::Key => (b"access", request.args.at(denial.index), b"key"),
            Reason::Channel => (b"access", request.args.at(denial.index), b"channel"),
        };
        [b"User ", &*self.name, b" has no permissions to ", verb, b" the '", object, b"' ", kind]
            .concat()
    }

    pub fn flags(&self) -> Vec<&'static str> {
        let state = if self.is_enabled { "on" } else { "off" };
        let payloads =
            if self.skips_sanitizing { "skip-sanitize-payload" } else { "sanitize-payload" };
        let flags = [Some(state), self.needs_no_password.then_some("nopass"), Some(payloads)];
        flags.into_iter().flatten().collect()
    }

    /// The line that declares the user.
    pub fn text(&self) -> &[u8] {
        self.text.get_or_init(|| self.line().join(&b' ').into())
    }

    /// The words of the line that declares the user. No word has white space.
    pub fn line(&self) -> Vec<Vec<u8>> {
        let mut line = vec![USER_DIRECTIVE.into(), self.name.to_vec()];
        line.extend(self.flags().into_iter().map(Vec::from));
        line.extend(self.hashes.iter().map(|hash| format!("#{hash}").into()));
        line.extend(self.root.words());
        for selector in &self.selectors {
            let inner = Vec::from_iter(selector.words().into_iter().map(spell_in_selector));
            let enclosed = [b"(", &inner.join(&b' ')[..], b")"].concat();
            line.extend(enclosed.split(|byte| *byte == b' ').map(Vec::from));
        }
        line
    }
}

/// Between parentheses, quotes have their usual meaning, and a `)` could be taken for the end.
fn spell_in_selector(word: Vec<u8>) -> Vec<u8> {
    let is_plain = memchr::memchr2(b'"', b'\'', &word).is_none() && !word.ends_with(b")");
    if is_plain { word } else { words::quote(&word).into() }
}

fn join_selectors<'a>(
    words: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Vec<Cow<'a, [u8]>>, ChangeError> {
    let (mut words, mut rules) = (words.into_iter(), Vec::new());
    while let Some(first) = words.next() {
        let mut rule = Cow::Borrowed(first);
        while first.starts_with(b"(") && !rule.ends_with(b")") {
            let next = words.next().ok_or_else(|| ChangeError::OpenSelector(first.into()))?;
            rule.to_mut().extend(b" ".iter().chain(next));
        }
        rules.push(rule);
    }
    Ok(rules)
}

fn hash(password: &[u8]) -> String {
    // Unlike the one-call `sha256`, this does not load OpenSSL's providers into memory.
    let mut hasher = Sha256::new();
    hasher.update(password);
    hasher.finish().iter().fold(String::new(), |mut text, byte| {
        _ = write!(text, "{byte:02x}");
        text
    })
}

fn parse_hash(digits: &[u8]) -> Result<&str, Problem> {
    let is_digit = |byte: &u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    str::from_utf8(digits).ok().filter(|_| digits.len() == 64 && digits.iter().all(is_digit)).ok_or(
        "The password hash must be exactly 64 characters and contain only lowercase hexadecimal \
         characters",
    )
}
