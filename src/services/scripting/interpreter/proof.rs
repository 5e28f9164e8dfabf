//! Proves from a source's tokens that it can reach no key but those that its caller declares.
//!
//! The proof holds if `redis.call`, `redis.pcall` and locals that are bound to them are only ever
//! called directly with a literal command, if the table of keys is only ever read, and if every key
//! of every call is an element of that table or a local that is bound to nothing else. The source
//! must also leave alone what scripts share. Whatever is in doubt fails.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::tokens::Token::{self, Field, Fixed, Number, Text, Variable};
use super::tokens::split;

/// A longer source is not examined, since its tokens would take many times its size.
const SOURCE_LIMIT: usize = 1 << 20;
/// Through these a script could reach `redis` without naming it.
const INDIRECT_ACCESS: &[&[u8]] = &[b"_G", b"load", b"loadstring"];
/// These can have a value that no token binds them to.
const IMPLICIT: &[&[u8]] = &[b"_VERSION", b"arg", b"self"];
#[rustfmt::skip]
const OPERATORS: &[&[u8]] = &[
    b"+", b"-", b"*", b"/", b"%", b"^", b"..", b"==", b"~=", b"<", b"<=", b">", b">=", b"and", b"or",
];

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
    /// Any number of these may follow.
    pub rest: Option<Word<'a>>,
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

    /// Where the expression that starts at `at` ends, unless it has a function outside brackets.
    fn end_of_expression(&self, mut at: usize) -> Option<usize> {
        loop {
            while let Fixed(b"not" | b"-" | b"#") = self.tokens.get(at)? {
                at += 1;
            }
            let takes_suffixes = matches!(self.tokens[at], Variable(_) | Fixed(b"("));
            at = match self.tokens[at] {
                Fixed(b"(" | b"{") => self.partners[at] + 1,
                Variable(_) | Text(_) | Number => at + 1,
                Fixed(b"nil" | b"true" | b"false" | b"...") => at + 1,
                _ => return None,
            };
            loop {
                at = match self.tokens[at..] {
                    _ if !takes_suffixes => break,
                    [Fixed(b"(" | b"[" | b"{"), ..] => self.partners[at] + 1,
                    [Fixed(b"." | b":"), Field(_), ..] => at + 2,
                    [Text(_), ..] => at + 1,
                    _ => break,
                };
            }
            match self.tokens.get(at) {
                Some(Fixed(word)) if OPERATORS.contains(word) => at += 1,
                _ => return Some(at),
            }
        }
    }

    /// Each name that a `local` statement gives an expression of its own, as far as that can be
    /// told: where the name is, and where the expression is.
    fn initialisers(&self) -> Vec<(usize, Range<usize>)> {
        let mut found = Vec::new();
        for local in (0..self.tokens.len()).filter(|at| self.tokens[*at] == Fixed(b"local")) {
            let mut last = local + 1;
            while let [Variable(_), Fixed(b","), ..] = self.tokens[last..] {
                last += 2;
            }
            let [Variable(_), Fixed(b"="), ..] = self.tokens[last..] else { continue };
            let mut start = last + 2;
            for name in (local + 1..=last).step_by(2) {
                let Some(end) = self.end_of_expression(start) else { break };
                found.push((name, start..end));
                if self.tokens.get(end) != Some(&Fixed(b",")) {
                    break;
                }
                start = end + 1;
            }
        }
        found
    }

    /// Whether the table at `at` is the first argument of one of these functions of Lua's.
    fn is_passed_to(&self, at: usize, functions: &[&[u8]]) -> bool {
        matches!(
            (self.before(at), self.tokens.get(at + 1)),
            ([.., Variable(name), Fixed(b"(")], Some(Fixed(b")" | b",")))
                if functions.contains(name) && !self.bindings.contains_key(name)
        )
    }

    /// Whether the table at `at` is walked as in `for i, key in ipairs(KEYS) do`. Anywhere else,
    /// `ipairs` would give the table away.
    fn is_walked(&self, at: usize) -> bool {
        self.is_passed_to(at, &[b"ipairs", b"pairs"])
            && self.before(at - 2).last() == Some(&Fixed(b"in"))
            && self.tokens[at + 1..].starts_with(&[Fixed(b")"), Fixed(b"do")])
    }

    /// The locals that are only ever bound to an element of one of `tables`.
    fn key_aliases(
        &self,
        tables: &Counts,
        initialisers: &[(usize, Range<usize>)],
    ) -> BTreeSet<&'a [u8]> {
        let declared = (initialisers.iter())
            .filter(|(_, value)| self.end_of_element(value.start, tables) == Some(value.end))
            .map(|(name, _)| *name);
        let walked = (0..self.tokens.len()).filter_map(|at| match self.tokens[at..] {
            [Fixed(b"for"), _, Fixed(b","), _, Fixed(b"in"), _, _, Variable(table), ..] => {
                (tables.contains_key(table) && self.is_walked(at + 7)).then_some(at + 3)
            }
            _ => None,
        });
        let mut counts = Counts::new();
        for at in declared.chain(walked) {
            if let Variable(name) = self.tokens[at] {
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
        let initialisers = self.initialisers();
        let aliases = self.key_aliases(tables, &initialisers);
        // The names that are bound as in `local call = redis.call`, and both sides of each binding.
        let (mut callers, mut binding) = (BTreeSet::new(), BTreeSet::new());
        for (at, value) in initialisers {
            if let (Variable(name), [Variable(api), Fixed(b"."), Field(b"call" | b"pcall")]) =
                (self.tokens[at], &self.tokens[value.clone()])
                && apis.contains(api)
            {
                callers.insert(name);
                binding.extend([at, value.start]);
            }
        }
        let mut calls = Vec::new();
        for (at, token) in self.tokens.iter().enumerate() {
            let Variable(name) = token else { continue };
            let is_api = apis.contains(name);
            match (*name, self.before(at), &self.tokens[at + 1..]) {
                _ if binding.contains(&at) => {}
                _ if INDIRECT_ACCESS.contains(name) => return None,
                (_, _, [Fixed(b"("), ..]) if callers.contains(name) => {
                    calls.push(self.call(at + 1, tables, &aliases)?);
                }
                _ if callers.contains(name) => return None,
                (_, _, [Fixed(b"."), Field(b"call" | b"pcall"), after @ ..]) if is_api => {
                    after.first().filter(|token| **token == Fixed(b"("))?;
                    calls.push(self.call(at + 3, tables, &aliases)?);
                }
                (_, _, [Fixed(b"."), Field(_), ..]) if is_api => {}
                _ if is_api => return None,
                // A setting or a seed would reach other scripts.
                (
                    b"cjson",
                    _,
                    [Fixed(b"."), Field(b"encode" | b"decode" | b"null" | b"new"), ..],
                ) => {}
                (b"math", _, [Fixed(b"."), Field(field), ..]) if *field != b"randomseed" => {}
                (b"cjson" | b"math", _, _) => return None,
                _ if !tables.contains_key(name) => {}
                (_, _, [Fixed(b"["), ..]) | (_, [.., Fixed(b"#")], _) => {}
                (_, before, _) if starts_parameters(before) => {}
                _ if self.is_passed_to(at, &[b"unpack"]) || self.is_walked(at) => {}
                _ => return None,
            }
        }
        Some(calls)
    }

    /// The call whose arguments open at `opening`.
    fn call(&self, opening: usize, tables: &Counts, aliases: &BTreeSet<&[u8]>) -> Option<Call<'a>> {
        let (closing, mut start) = (self.partners[opening], opening + 1);
        let mut call = Call { words: Vec::new(), rest: None };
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
                [Variable(_), Fixed(b"("), Variable(table), ..]
                    if end == closing
                        && self.partners[start + 1] + 1 == end
                        && tables.contains_key(table)
                        && self.is_passed_to(start + 2, &[b"unpack"]) =>
                {
                    call.rest = Some(Word::Declared);
                }
                [.., Fixed(b")" | b"}" | b"...")] | [_, .., Text(_)] if end == closing => {
                    call.rest = Some(Word::Unknown);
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
