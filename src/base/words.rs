//! The words of an inline command or a configuration line, with Redis's quoting.

use std::fmt::Write;

/// A quote was left open, or text follows the closing one with no space between.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct UnbalancedQuotes;

/// Splits `line` at white space. Double quotes allow `\n`-style and `\xHH` escapes, and single
/// quotes only `\'`. As in Redis, a NUL byte ends the line.
pub fn split(line: &[u8]) -> Result<Vec<Vec<u8>>, UnbalancedQuotes> {
    let mut rest = &line[..memchr::memchr(0, line).unwrap_or(line.len())];
    let mut words = Vec::new();
    while let Some(start) = rest.iter().position(|&byte| !is_space(byte)) {
        rest = &rest[start..];
        // A vertical tab or form feed is skipped between words, yet does not end one.
        let bare = rest.iter().position(|byte| b" \t\r\n\"'".contains(byte)).unwrap_or(rest.len());
        let mut word = rest[..bare].to_vec();
        rest = match &rest[bare..] {
            [mark @ (b'"' | b'\''), inside @ ..] => unquote(*mark, inside, &mut word)?,
            after => after,
        };
        words.push(word);
    }
    Ok(words)
}

/// Appends the text up to the closing `mark` to `word`, and returns what follows it.
fn unquote<'a>(
    mark: u8,
    mut rest: &'a [u8],
    word: &mut Vec<u8>,
) -> Result<&'a [u8], UnbalancedQuotes> {
    loop {
        let (byte, used) = match (mark, rest) {
            (_, []) => return Err(UnbalancedQuotes),
            (b'"', [b'\\', b'x', high, low, ..]) => match (hex_digit(*high), hex_digit(*low)) {
                (Some(high), Some(low)) => (high << 4 | low, 4),
                _ => (b'x', 2),
            },
            (b'"', [b'\\', letter, ..]) => {
                let escape = ESCAPES.iter().find(|(name, _)| name == letter);
                (escape.map_or(*letter, |&(_, byte)| byte), 2)
            }
            (b'\'', [b'\\', b'\'', ..]) => (b'\'', 2),
            (_, [byte, after @ ..]) if *byte == mark => {
                let separated = after.first().is_none_or(|&next| is_space(next));
                return if separated { Ok(after) } else { Err(UnbalancedQuotes) };
            }
            (_, [byte, ..]) => (*byte, 1),
        };
        word.push(byte);
        rest = &rest[used..];
    }
}

/// Puts `word` in double quotes, as printable ASCII that [`split`] reads back unchanged.
pub fn quote(word: &[u8]) -> String {
    let mut quoted = String::with_capacity(word.len() + 2);
    quoted.push('"');
    for &byte in word {
        match ESCAPES.iter().find(|&&(_, escaped)| escaped == byte) {
            Some(&(name, _)) => quoted.extend(['\\', name.into()]),
            None if matches!(byte, b' '..=b'~') => quoted.push(byte.into()),
            None => write!(quoted, "\\x{byte:02x}").expect("a String takes any text"),
        }
    }
    quoted.push('"');
    quoted
}

/// The character after a backslash, and the byte it stands for.
const ESCAPES: [(u8, u8); 7] = [
    (b'n', b'\n'),
    (b'r', b'\r'),
    (b't', b'\t'),
    (b'a', 0x07),
    (b'b', 0x08),
    (b'"', b'"'),
    (b'\\', b'\\'),
];

/// C's `isspace`, which unlike Rust's test includes the vertical tab.
fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

fn hex_digit(byte: u8) -> Option<u8> {
    char::from(byte).to_digit(16).map(|digit| digit as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_as_redis_does() {
        let cases: &[(&str, &[&str])] = &[
            (" \t\r\n", &[]),
            ("set\t a  b\r\n", &["set", "a", "b"]),
            (r#""" '' "a b""#, &["", "", "a b"]),
            (r#""\x41\x4g\n\q\"\\""#, &["Ax4g\nq\"\\"]),
            (r"'it\'s \n'", &[r"it's \n"]),
            (r#"pre"fix ed" a\b"#, &["prefix ed", r"a\b"]),
            ("\x0ba\x0bb", &["a\x0bb"]),
            ("a\0 b", &["a"]),
        ];
        for (line, words) in cases {
            let words = words.iter().map(|word| word.as_bytes().to_vec()).collect();
            assert_eq!(split(line.as_bytes()), Ok(words), "{line:?}");
        }
    }

    #[test]
    fn refuses_unbalanced_quotes() {
        for line in [r#""a"#, "'a", r#""a"b"#, "'a''b'", r#""a\""#, r#""a\"#, "\"a\0\""] {
            assert_eq!(split(line.as_bytes()), Err(UnbalancedQuotes), "{line:?}");
        }
    }

    #[test]
    fn quoting_keeps_every_byte() {
        let word: Vec<u8> = (0..=255).collect();
        assert_eq!(split(quote(&word).as_bytes()), Ok(vec![word]));
        assert_eq!(quote(b"a \"\n\x07\xff"), r#""a \"\n\a\xff""#);
    }
}
