//! The tokens that transcripts and command templates have in common.

/// A cursor over text written by a test's author, so it panics on a mistake.
pub struct Scanner<'a> {
    rest: &'a str,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text }
    }

    /// What is left, from the next token on.
    pub fn rest(&self) -> &'a str {
        self.rest.trim_start()
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.rest().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, token: &str) {
        assert!(self.eat(token), "expected `{token}` at `{}`", self.rest());
    }

    /// The text up to the next space or any of `stops`, which must not be empty.
    pub fn word(&mut self, stops: &str) -> &'a str {
        let rest = self.rest();
        let end = rest.find(|c: char| c.is_whitespace() || stops.contains(c)).unwrap_or(rest.len());
        assert!(end > 0, "expected a word at `{rest}`");
        self.rest = &rest[end..];
        &rest[..end]
    }

    /// A string in double quotes, with `\n`, `\r`, `\t`, `\xHH`, `\\`, `\'` and `\"`. A count may
    /// follow, as in `"ab"*3` for `ababab`.
    pub fn quoted(&mut self) -> Option<Vec<u8>> {
        if !self.eat("\"") {
            return None;
        }
        let mut bytes = Vec::new();
        let mut input = self.rest.bytes();
        let mut next = || input.next().unwrap_or_else(|| panic!("open quote at `{}`", self.rest));
        loop {
            bytes.push(match next() {
                b'"' => break,
                b'\\' => match next() {
                    b'n' => b'\n',
                    b'r' => b'\r',
                    b't' => b'\t',
                    b'x' => u8::from_str_radix(&String::from_utf8_lossy(&[next(), next()]), 16)
                        .expect("two hexadecimal digits follow \\x"),
                    byte @ (b'\\' | b'\'' | b'"') => byte,
                    _ => panic!("unknown escape in `{}`", self.rest),
                },
                byte => byte,
            });
        }
        self.rest = &self.rest[self.rest.len() - input.len()..];
        if let Some(rest) = self.rest.strip_prefix('*') {
            self.rest = rest;
            bytes = bytes.repeat(self.word(",:|])}").parse().expect("a count follows `*`"));
        }
        Some(bytes)
    }

    /// Words and quoted strings, up to the end of the text or an arrow.
    pub fn arguments(&mut self) -> Vec<Vec<u8>> {
        let mut arguments = Vec::new();
        while !matches!(self.rest().split_whitespace().next(), None | Some("=>" | "~>")) {
            arguments.push(self.quoted().unwrap_or_else(|| self.word("").into()));
        }
        arguments
    }
}
