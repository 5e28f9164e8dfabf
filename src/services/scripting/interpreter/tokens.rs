//! Lua's source as tokens, in as much detail as `proof` needs.

const KEYWORDS: &[&str] = &[
    "and", "break", "do", "else", "elseif", "end", "false", "for", "function", "if", "in", "local",
    "nil", "not", "or", "repeat", "return", "then", "true", "until", "while",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Token<'a> {
    Variable(&'a [u8]),
    /// A name after `.` or `:`.
    Field(&'a [u8]),
    /// A keyword or a symbol.
    Fixed(&'a [u8]),
    /// A string, with its contents if it is quoted and has no escape.
    Text(Option<&'a [u8]>),
    Number,
}

/// `None` if a string or a comment is left open. Other faults are for the compiler to find.
pub(super) fn split(mut rest: &[u8]) -> Option<Vec<Token<'_>>> {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let mut tokens = Vec::new();
    loop {
        let run = |from: usize, belongs: &dyn Fn(&u8) -> bool| {
            from + rest[from..].iter().take_while(|byte| belongs(byte)).count()
        };
        let (token, len) = match rest {
            [] => return Some(tokens),
            [b' ' | b'\t'..=b'\r', ..] => (None, 1),
            [b'-', b'-', comment @ ..] => match long_bracket_level(comment) {
                Some(level) => (None, 2 + long_string_len(comment, level)?),
                None => (None, run(2, &|byte| !matches!(byte, b'\n' | b'\r'))),
            },
            [b'[', ..] if let Some(level) = long_bracket_level(rest) => {
                (Some(Token::Text(None)), long_string_len(rest, level)?)
            }
            [quote @ (b'"' | b'\''), inside @ ..] => {
                let mut len = 0;
                while inside.get(len)? != quote {
                    len += if inside[len] == b'\\' { 2 } else { 1 };
                }
                let plain = Some(&inside[..len]).filter(|text| !text.contains(&b'\\'));
                (Some(Token::Text(plain)), len + 2)
            }
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
                let digits = run(0, &|byte| byte.is_ascii_digit() || *byte == b'.');
                let is_signed = matches!(rest[digits..], [b'e' | b'E', b'+' | b'-', ..]);
                (Some(Token::Number), run(digits + 2 * usize::from(is_signed), &is_word))
            }
            [first, ..] if is_word(first) => {
                let word = &rest[..run(0, &is_word)];
                let token = match tokens.last() {
                    _ if KEYWORDS.iter().any(|it| it.as_bytes() == word) => Token::Fixed(word),
                    Some(Token::Fixed(b"." | b":")) => Token::Field(word),
                    _ => Token::Variable(word),
                };
                (Some(token), word.len())
            }
            [b'.', b'.', b'.', ..] => (Some(Token::Fixed(&rest[..3])), 3),
            [b'.', b'.', ..] | [b'=' | b'~' | b'<' | b'>', b'=', ..] => {
                (Some(Token::Fixed(&rest[..2])), 2)
            }
            _ => (Some(Token::Fixed(&rest[..1])), 1),
        };
        tokens.extend(token);
        rest = &rest[len..];
    }
}

/// How many `=` there are in the long bracket that `text` starts with, if it does.
fn long_bracket_level(text: &[u8]) -> Option<usize> {
    let level = text.strip_prefix(b"[")?.iter().take_while(|byte| **byte == b'=').count();
    (text.get(level + 1) == Some(&b'[')).then_some(level)
}

fn long_string_len(text: &[u8], level: usize) -> Option<usize> {
    let closing = [b"]", &*b"=".repeat(level), b"]"].concat();
    Some(memchr::memmem::find(text, &closing)? + closing.len())
}
