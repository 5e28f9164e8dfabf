//! Proves from a source's tokens that it can reach no key but those that its caller declares.
//!
//! The proof holds if `redis.call` and `redis.pcall` are only ever called directly with a literal
//! command, if the table of keys is only ever read, and if every key of every call is an element
//! of that table or a local that is bound to nothing else. Whatever is in doubt fails.

use std::collections::{BTreeMap, BTreeSet};

use super::tokens::Token::{self, Field, Fixed, Number, Text, Variable};
use super::tokens::split;

/// A longer source is not examined, since its tokens would take many times its size.
const SOURCE_LIMIT: usize = 1 << 20;
/// Through these a script could reach `redis` without naming it.
const INDIRECT_ACCESS: &[&[u8]] = &[b"_G", b"load", b"loadstring"];
/// These can have a value that no token binds them to.
const IMPLICIT: &[&[u8]] = &[b"_VERSION", b"arg", b"self"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Word<'a> {
    Literal(&'a [u8]),
    /// One of the declared keys, or nil.
    Declared,
    Unknown,
}

/// One `redis.call` or `redis.pcall` in a source.
#[derive(Debug, PartialEq, Eq)]
pub struct Call<'a> {
    pub words: Vec<Word<'a>>,
    /// Any number of unknown words may follow.
    pub is_open: bool,
}

/// Every call that a script can make, or `None` if they cannot be told.
pub fn calls_of_script(body: &[u8]) -> Option<Vec<Call<'_>>> {
    Source::new(body)?.calls(&[b"redis"], &BTreeMap::from([(&b"KEYS"[..], 0)]))
}

/// Likewise for all the functions of a library. Functions that could keep state from one call to
/// the next also give `None`, since each shard that runs them has its own copy.
pub fn calls_of_library(body: &[u8]) -> Option<Vec<Call<'_>>> {
    let source = Source::new(body)?;
    source.calls(&[b"redis", b"server"], &source.key_parameters()?)
}

/// How often each name occurs in some role.
type Counts<'a> = BTreeMap<&'a [u8], usize>;

struct Source<'a> {
    tokens: Vec<Token<'a>>,
    /// For each bracket, the index of its other half.
    partners: Vec<usize>,
    /// How often each name is declared or assigned to. A count may be too high.
    bindings: Counts<'a>,
}

impl<'a> Source<'a> {
    fn new(body: &'a [u8]) -> Option<Self> {
        let tokens = split(Some(body).filter(|body| body.len() <= SOURCE_LIMIT)?)?;
        let (mut partners, mut open) = (vec![0; tokens.len()], Vec::new());
        for (at, token) in tokens.iter().enumerate() {
            match token {
                Fixed(b"(" | b"[" | b"{") => open.push(at),
                Fixed(b")" | b"]" | b"}") => {
                    let opening = open.pop()?;
                    (partners[opening], partners[at]) = (at, opening);
                }
                _ => {}
            }
        }
        let mut source = Self { tokens, partners, bindings: Counts::new() };
        source.bindings = open.is_empty().then(|| source.count_bindings())?;
        Some(source)
    }

    fn before(&self, at: usize) -> &[Token<'a>] {
        &self.tokens[..at]
    }

    fn count_bindings(&self) -> Counts<'a> {
        let mut counts = Counts::new();
        let mut bind = |token: &Token<'a>| {
            if let Variable(name) = token {
                *counts.entry(name).or_default() += 1;
            }
        };
        for (at, token) in self.tokens.iter().enumerate() {
            match token {
                Fixed(b"=" | b"in") => self.each_target(at, &mut bind),
                // The function's name and parameters.
                Fixed(b"function") => (self.tokens[at + 1..].iter())
                    .take_while(|token| !matches!(token, Fixed(b")" | b"function")))
                    .for_each(&mut bind),
                _ => {}
            }
        }
        counts
    }

    /// Goes back over the list of assignment targets that ends before `at`, skipping brackets.
    fn each_target(&self, mut at: usize, visit: &mut impl FnMut(&Token<'a>)) {
        while let [earlier @ .., token] = self.before(at) {
            at = match token {
                Fixed(b")" | b"]" | b"}") => self.partners[at - 1],
                Fixed(b"," | b"." | b":") | Field(_) | Text(_) => at - 1,
                Variable(_) if earlier.last() == Some(&Fixed(b",")) => at - 1,
                Variable(_) => return visit(token),
                _ => return,
            };
            visit(token);
        }
    }

    fn starts_statement(&self, at: usize) -> bool {
        match self.tokens.get(at) {
            Some(Fixed(b";" | b"local" | b"if" | b"for" | b"while" | b"do" | b"repeat")) => true,
            next => {
                matches!(next, None | Some(Variable(_) | Fixed(b"return" | b"function" | b"end")))
            }
        }
    }

    /// Where `table[...]` ends, if that is what starts at `at` and `table` is one of `tables`.
    fn end_of_element(&self, at: usize, tables: &Counts) -> Option<usize> {
        match self.tokens[at..] {
            [Variable(name), Fixed(b"["), ..] if tables.contains_key(name) => {
                Some(self.partners[at + 1] + 1)
            }
            _ => None,
        }
    }

    /// The locals that are only ever bound as in `local key = KEYS[1]`.
    fn aliases(&self, tables: &Counts) -> BTreeSet<&'a [u8]> {
        let mut counts = Counts::new();
        for at in 0..self.tokens.len() {
            if let [.., Fixed(b"local"), Variable(name), Fixed(b"=")] = self.before(at)
                && self.end_of_element(at, tables).is_some_and(|end| self.starts_statement(end))
            {
                *counts.entry(name).or_default() += 1;
            }
        }
        counts.retain(|name, count| self.bindings[name] == *count && !IMPLICIT.contains(name));
        counts.into_keys().collect()
    }

    /// `apis` are the globals that can call a command. `tables` are the names of the table of keys,
    /// with how often each may be bound.
    fn calls(&self, apis: &[&[u8]], tables: &Counts) -> Option<Vec<Call<'a>>> {
        if tables.iter().any(|(name, count)| self.bindings.get(name).unwrap_or(&0) != count) {
            return None;
        }
        let (aliases, mut calls) = (self.aliases(tables), Vec::new());
        for (at, token) in self.tokens.iter().enumerate() {
            let Variable(name) = token else { continue };
            let is_api = apis.contains(name);
            match (*name, self.before(at), &self.tokens[at + 1..]) {
                (_, _, [Fixed(b"."), Field(b"call" | b"pcall"), after @ ..]) if is_api => {
                    after.first().filter(|token| **token == Fixed(b"("))?;
                    calls.push(self.call(at + 3, tables, &aliases)?);
                }
                (_, _, [Fixed(b"."), Field(_), ..]) if is_api => {}
                _ if is_api || INDIRECT_ACCESS.contains(name) => return None,
                _ if !tables.contains_key(name) => {}
                (_, _, [Fixed(b"["), ..]) | (_, [.., Fixed(b"#")], _) => {}
                (_, before, _) if starts_parameters(before) => {}
                _ => return None,
            }
        }
        Some(calls)
    }

    /// The call whose arguments open at `opening`.
    fn call(&self, opening: usize, tables: &Counts, aliases: &BTreeSet<&[u8]>) -> Option<Call<'a>> {
        let (closing, mut start) = (self.partners[opening], opening + 1);
        let mut call = Call { words: Vec::new(), is_open: false };
        while start < closing {
            let mut end = start;
            while end < closing && self.tokens[end] != Fixed(b",") {
                end = match self.tokens[end] {
                    Fixed(b"(" | b"[" | b"{") => self.partners[end] + 1,
                    // A function's body may have commas of its own.
                    Fixed(b"function") => return None,
                    _ => end + 1,
                };
            }
            match self.tokens[start..end] {
                [Text(Some(text))] => call.words.push(Word::Literal(text)),
                [Variable(name)] if aliases.contains(name) => call.words.push(Word::Declared),
                _ if self.end_of_element(start, tables) == Some(end) => {
                    call.words.push(Word::Declared);
                }
                [.., Fixed(b")" | b"}" | b"...")] | [_, .., Text(_)] if end == closing => {
                    call.is_open = true;
                }
                _ => call.words.push(Word::Unknown),
            }
            start = end + 1;
        }
        Some(call)
    }

    /// The names of the first parameters of a library's functions. Every function must be one that
    /// only the server calls, and every other local at the top level a constant.
    fn key_parameters(&self) -> Option<Counts<'a>> {
        let (mut parameters, mut named) = (Counts::new(), BTreeSet::new());
        let (mut depth, mut brackets, mut callbacks) = (0, Vec::new(), BTreeSet::new());
        for (at, token) in self.tokens.iter().enumerate() {
            if depth == 0 && self.is_callback(at, brackets.last().copied()) {
                callbacks.insert(at);
            }
            match (token, &self.tokens[at + 1..]) {
                (Fixed(b"function"), after) => {
                    let parameter_list = match (self.before(at), after) {
                        ([.., Fixed(b"local")], [Variable(name), rest @ ..]) if depth == 0 => {
                            named.insert(*name);
                            callbacks.insert(at + 1);
                            rest
                        }
                        _ => callbacks.contains(&at).then_some(after)?,
                    };
                    if let [_, Variable(name), ..] = parameter_list {
                        *parameters.entry(name).or_default() += 1;
                    }
                    depth += 1;
                }
                (Fixed(b"do" | b"if" | b"repeat"), _) if depth == 0 => return None,
                (Fixed(b"do" | b"if" | b"repeat"), _) => depth += 1,
                (Fixed(b"end" | b"until"), _) => depth -= 1,
                (Fixed(b"(" | b"[" | b"{"), _) => brackets.push(at),
                (Fixed(b")" | b"]" | b"}"), _) => _ = brackets.pop(),
                (Fixed(b"local"), [Fixed(b"function"), ..]) => {}
                (Fixed(b"local"), [Variable(name), Fixed(b"="), Text(_) | Number, ..])
                    if self.bindings[name] == 1 && self.starts_statement(at + 4) => {}
                (Fixed(b"local"), _) if depth == 0 => return None,
                _ => {}
            }
        }
        let is_misused = |(at, token): (usize, &Token)| matches!(token, Variable(name) if named.contains(name) && !callbacks.contains(&at));
        (!self.tokens.iter().enumerate().any(is_misused)).then_some(parameters)
    }

    /// Whether `at` is where a callback is handed to `redis.register_function`.
    fn is_callback(&self, at: usize, enclosing: Option<usize>) -> bool {
        let registers = |callee: &[Token]| {
            matches!(
                callee,
                [.., Variable(b"redis" | b"server"), Fixed(b"."), Field(b"register_function")]
            )
        };
        let Some(opening) = enclosing else { return false };
        let callee = self.before(opening);
        match self.tokens[opening..at] {
            [Fixed(b"("), Text(_), Fixed(b",")] => registers(callee),
            [Fixed(b"{"), .., Variable(b"callback"), Fixed(b"=")] => {
                registers(callee.strip_suffix(&[Fixed(b"(")]).unwrap_or(callee))
            }
            _ => false,
        }
    }
}

fn starts_parameters(before: &[Token]) -> bool {
    matches!(
        before,
        [.., Fixed(b"function"), Fixed(b"(")] | [.., Fixed(b"function"), Variable(_), Fixed(b"(")]
    )
}
