//! What to tell an operator about a rule that was refused in a file.

use std::fmt;

use super::{Catalog, Dialect, Problem, SYNTAX, Selector, UNKNOWN_NAME, absent};
use crate::base::words;
use crate::protocol::spec::Category;

const KEYWORDS: &str = "on off nopass resetpass allkeys resetkeys allchannels resetchannels \
    allcommands nocommands clearselectors reset sanitize-payload skip-sanitize-payload";
const FORMS: &str = "write a rule such as on, >PASSWORD, ~KEYS, &CHANNELS, +COMMAND or -@CATEGORY";
/// No name is longer, so neither is the part of a bad word that is worth showing.
const MAX_SHOWN: usize = 64;

#[derive(Debug)]
pub struct BadRule {
    position: usize,
    /// `None` if it may be a password.
    word: Option<Vec<u8>>,
    problem: Problem,
    advice: Option<String>,
}

impl BadRule {
    /// `rule` was refused at `position` of the `line`.
    pub(super) fn new(
        (rule, position): (Vec<u8>, usize),
        mut problem: Problem,
        line: &[&[u8]],
        dialect: Dialect,
    ) -> Self {
        let mut word = word_in_selector(&rule, dialect).unwrap_or(rule);
        let is_stray = could_be_password(&word, line);
        word.truncate(MAX_SHOWN);
        let lower = String::from_utf8_lossy(&word).to_ascii_lowercase();
        let write = |form: String| Some(format!("write it as: {form}"));
        let (is_shown, advice) = match lower.as_bytes() {
            b"#" => {
                problem = SYNTAX;
                (true, Some("a comment needs a line of its own".into()))
            }
            [b'#' | b'!', ..] => (false, Some("for a plain password, write >PASSWORD".into())),
            [b'>' | b'<', ..] => (false, None),
            [b'+' | b'-', ..] if problem == UNKNOWN_NAME => {
                let (sign, name) = lower.split_at(1);
                (
                    true,
                    Some(format!("the nearest is {sign}{}", nearest_name(name, dialect.catalog))),
                )
            }
            _ if problem != SYNTAX => (true, None),
            [b'+' | b'-', ..] => (true, write("+COMMAND or +COMMAND|SUBCOMMAND".into())),
            [b'%', ..] => (true, write("%R~KEYS, %W~KEYS or %RW~KEYS".into())),
            [b'd', b'b', b'=', ..] | b"resetdbs" => {
                (true, Some("as in Redis, no rule can keep a user out of a database".into()))
            }
            // Many a password ends with a star, but few also have a colon.
            [.., b'*'] if is_stray && word.len() > 1 && !word.contains(&b':') => {
                (false, Some(FORMS.into()))
            }
            _ => match meant(&word, &lower, dialect.catalog) {
                Some(form) => (true, write(form)),
                None => (!is_stray, Some(FORMS.into())),
            },
        };
        Self { position, word: is_shown.then_some(word), problem, advice }
    }
}

impl fmt::Display for BadRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { position, word, problem, advice } = self;
        match word {
            Some(word) => write!(f, "user, rule {position} ({}): {problem}", word.escape_ascii())?,
            None => {
                write!(f, "user, rule {position} (hidden, as it may be a password): {problem}")?
            }
        }
        advice.iter().try_for_each(|advice| write!(f, "; {advice}"))
    }
}

fn word_in_selector(rule: &[u8], dialect: Dialect) -> Option<Vec<u8>> {
    let inner = words::split(rule.strip_prefix(b"(")?.strip_suffix(b")")?).ok()?;
    let mut selector = Selector::new(dialect);
    inner.into_iter().find(|word| selector.apply(word, dialect).is_err())
}

/// Whether `word` may be a password that lacks its `>`, or the rest of one that has a space.
fn could_be_password(word: &[u8], line: &[&[u8]]) -> bool {
    let is_login = |rule: &&[u8]| matches!(*rule, [b'>' | b'#', ..] | b"nopass");
    !line.iter().any(is_login) || line.windows(2).any(|it| it[0].starts_with(b">") && it[1] == word)
}

fn all_names(catalog: &Catalog) -> impl Iterator<Item = String> {
    let categories = Category::ALL.iter().map(|category| category.name()).chain(["all"]);
    let commands = catalog.listings().iter().map(|listing| listing.name.into());
    commands.chain(categories.map(|name| format!("@{name}"))).chain(absent::names())
}

fn nearest_name(typed: &str, catalog: &Catalog) -> String {
    let nearest = all_names(catalog).min_by_key(|name| strsim::damerau_levenshtein(typed, name));
    nearest.unwrap_or_default()
}

/// The rule that a word without a sign was plainly meant to be.
fn meant(word: &[u8], lower: &str, catalog: &Catalog) -> Option<String> {
    let distance = |keyword: &&str| strsim::damerau_levenshtein(lower, keyword);
    let keyword = KEYWORDS.split(' ').min_by_key(distance);
    let keyword = keyword.filter(|keyword| distance(keyword) <= 1 + keyword.len() / 6);
    let name =
        all_names(catalog).find(|name| name == lower || name.strip_prefix('@') == Some(lower));
    let pattern = word.ends_with(b"*").then(|| format!("~{}", word.escape_ascii()));
    name.map(|name| format!("+{name}")).or(pattern).or(keyword.map(String::from))
}
