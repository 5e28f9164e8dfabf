//! `cjson.decode`. Its errors name tokens as Redis's do.

use super::{ARRAY_MARK, Setting, expect_one_argument};
use crate::base::double;
use crate::services::scripting::interpreter::lua::{Exit, Lua, Outcome};
use crate::services::scripting::interpreter::until_nul;

pub(super) fn decode(lua: &mut Lua) -> Outcome {
    expect_one_argument(lua)?;
    let text = lua.string_argument(1)?;
    if matches!(text, [0, _, ..] | [_, 0, ..]) {
        return Err(lua.fail("JSON parser does not support UTF-16 or UTF-32"));
    }
    let mut decoder = Decoder {
        text: until_nul(text),
        at: 0,
        token_start: 0,
        unescaped: Vec::new(),
        depth_limit: Setting::DecodeDepth.of(lua),
        takes_any_number: Setting::DecodesInvalid.of(lua) == 1,
        marks_arrays: Setting::MarksArrays.of(lua) == 1,
        lua: lua.reborrow(),
    };
    let first = decoder.token();
    decoder.value(first, 0)?;
    match decoder.token() {
        Token::End => Ok(1),
        token => Err(decoder.unexpected("the end", token)),
    }
}

/// A scalar has been pushed by the time its token is seen.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Token {
    Symbol(u8),
    String,
    Number,
    Boolean,
    Null,
    End,
    Invalid(&'static str),
}

struct Decoder<'a> {
    lua: Lua<'a>,
    text: &'a [u8],
    at: usize,
    token_start: usize,
    unescaped: Vec<u8>,
    depth_limit: usize,
    takes_any_number: bool,
    marks_arrays: bool,
}

impl Decoder<'_> {
    #[cold]
    fn unexpected(&self, expected: &str, token: Token) -> Exit {
        let found = match token {
            Token::Symbol(b'{') => "T_OBJ_BEGIN",
            Token::Symbol(b'}') => "T_OBJ_END",
            Token::Symbol(b'[') => "T_ARR_BEGIN",
            Token::Symbol(b']') => "T_ARR_END",
            Token::Symbol(b':') => "T_COLON",
            Token::Symbol(_) => "T_COMMA",
            Token::String => "T_STRING",
            Token::Number => "T_NUMBER",
            Token::Boolean => "T_BOOLEAN",
            Token::Null => "T_NULL",
            Token::End => "T_END",
            Token::Invalid(what) => what,
        };
        let place = self.token_start + 1;
        self.lua.fail(format!("Expected {expected} but found {found} at character {place}"))
    }

    /// Each level takes a place on Lua's stack, whose limit bounds the recursion at any setting.
    fn value(&mut self, token: Token, depth: usize) -> Result<(), Exit> {
        self.lua.check_memory(0)?;
        let depth = depth + 1;
        match token {
            Token::String | Token::Number | Token::Boolean | Token::Null => Ok(()),
            Token::Symbol(b'{' | b'[') if depth > self.depth_limit || !self.lua.reserve(3) => {
                Err(self.lua.fail(format!(
                    "Found too many nested data structures ({depth}) at character {}",
                    self.at
                )))
            }
            Token::Symbol(b'{') => self.object(depth),
            Token::Symbol(b'[') => self.array(depth),
            _ => Err(self.unexpected("value", token)),
        }
    }

    fn object(&mut self, depth: usize) -> Result<(), Exit> {
        self.lua.push_table(0, 0);
        let mut token = self.token();
        if token == Token::Symbol(b'}') {
            return Ok(());
        }
        loop {
            if token != Token::String {
                return Err(self.unexpected("object key string", token));
            }
            token = match self.token() {
                Token::Symbol(b':') => self.token(),
                other => return Err(self.unexpected("colon", other)),
            };
            self.value(token, depth)?;
            self.lua.set(-3);
            token = match self.token() {
                Token::Symbol(b'}') => return Ok(()),
                Token::Symbol(b',') => self.token(),
                other => return Err(self.unexpected("comma or object end", other)),
            };
        }
    }

    fn array(&mut self, depth: usize) -> Result<(), Exit> {
        self.lua.push_table(0, 0);
        if self.marks_arrays {
            self.lua.push_boolean(true);
            self.lua.wrap_in_field(ARRAY_MARK);
            self.lua.set_metatable(-2);
        }
        let mut token = self.token();
        if token == Token::Symbol(b']') {
            return Ok(());
        }
        for position in 1.. {
            self.value(token, depth)?;
            self.lua.set_element(-2, position);
            token = match self.token() {
                Token::Symbol(b']') => break,
                Token::Symbol(b',') => self.token(),
                other => return Err(self.unexpected("comma or array end", other)),
            };
        }
        Ok(())
    }

    fn token(&mut self) -> Token {
        while let Some(b' ' | b'\t' | b'\n' | b'\r') = self.text.get(self.at) {
            self.at += 1;
        }
        self.token_start = self.at;
        let (lua, rest) = (&self.lua, &self.text[self.at..]);
        let (token, len) = match rest {
            [] => (Token::End, 0),
            [byte @ (b'{' | b'}' | b'[' | b']' | b':' | b','), ..] => (Token::Symbol(*byte), 1),
            [b'"', ..] => return self.string(),
            [b't', b'r', b'u', b'e', ..] | [b'f', b'a', b'l', b's', b'e', ..] => {
                lua.push_boolean(rest[0] == b't');
                (Token::Boolean, if rest[0] == b't' { 4 } else { 5 })
            }
            [b'n', b'u', b'l', b'l', ..] => {
                lua.push_null();
                (Token::Null, 4)
            }
            _ => match read_number(rest).filter(|_| self.takes_any_number || is_strict(rest)) {
                Some((value, len)) => {
                    lua.push_number(value);
                    (Token::Number, len)
                }
                None if matches!(rest[0], b'-' | b'0'..=b'9')
                    || rest[0] == b'+' && self.takes_any_number =>
                {
                    (Token::Invalid("invalid number"), 0)
                }
                None => (Token::Invalid("invalid token"), 0),
            },
        };
        self.at += len;
        token
    }

    fn string(&mut self) -> Token {
        self.at += 1;
        self.unescaped.clear();
        loop {
            let rest = &self.text[self.at..];
            let Some(len) = memchr::memchr2(b'"', b'\\', rest) else {
                self.token_start = self.text.len();
                return Token::Invalid("unexpected end of string");
            };
            self.at += len;
            if rest[len] == b'"' && self.unescaped.is_empty() {
                self.lua.push_bytes(&rest[..len]);
                break;
            }
            self.unescaped.extend_from_slice(&rest[..len]);
            if rest[len] == b'"' {
                self.lua.push_bytes(&self.unescaped);
                break;
            }
            match read_escape(&rest[len..]) {
                Ok((character, len)) => {
                    self.unescaped.extend(character.encode_utf8(&mut [0; 4]).bytes());
                    self.at += len;
                }
                Err(what) => {
                    self.token_start = self.at;
                    return Token::Invalid(what);
                }
            }
        }
        self.at += 1;
        Token::String
    }
}

/// Decodes the escape that `text` starts with, and gives the escape's length too.
fn read_escape(text: &[u8]) -> Result<(char, usize), &'static str> {
    if text.get(1) != Some(&b'u') {
        let known = b"\"\\/btnfr".iter().position(|letter| text.get(1) == Some(letter));
        return Ok((b"\"\\/\x08\t\n\x0c\r"[known.ok_or("invalid escape code")?].into(), 2));
    }
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, digit| Some(unit << 4 | char::from(*digit).to_digit(16)?))
    };
    let units = [0, 6].into_iter().map_while(unit).map(|unit| unit as u16);
    match char::decode_utf16(units).next() {
        Some(Ok(character)) => Ok((character, 6 * character.len_utf16())),
        _ => Err("invalid unicode escape code"),
    }
}

/// Whether a number starts as JSON allows.
fn is_strict(text: &[u8]) -> bool {
    match text.strip_prefix(b"-").unwrap_or(text) {
        [b'0', b'x' | b'X' | b'0'..=b'9', ..] => false,
        unsigned => matches!(unsigned, [b'0'..=b'9' | b'.', ..]),
    }
}

/// The longest number that C would read at the start of `text`, and its length.
fn read_number(text: &[u8]) -> Option<(f64, usize)> {
    let sign = usize::from(matches!(text[0], b'+' | b'-'));
    let has = |at: usize, word: &str| {
        text.get(at..at + word.len()).is_some_and(|part| part.eq_ignore_ascii_case(word.as_bytes()))
    };
    let skip = |at: usize, radix| {
        at + text[at..].iter().take_while(|byte| char::from(**byte).is_digit(radix)).count()
    };
    let is_hexadecimal = has(sign, "0x") && skip(sign + 2, 16) > sign + 2;
    let mut end;
    if let Some(word) = ["infinity", "inf", "nan"].into_iter().find(|word| has(sign, word)) {
        end = sign + word.len();
    } else {
        let (start, radix, power) =
            if is_hexadecimal { (sign + 2, 16, "p") } else { (sign, 10, "e") };
        end = skip(start, radix);
        if has(end, ".") && end > 0 {
            end = skip(end + 1, radix);
        }
        if has(end, power) {
            let digits = end + 1 + usize::from(has(end + 1, "+") || has(end + 1, "-"));
            end = Some(skip(digits, 10)).filter(|after| *after > digits).unwrap_or(end);
        }
    }
    let value = match is_hexadecimal {
        true => double::parse(&text[..end])?,
        false => str::from_utf8(&text[..end]).ok()?.parse().ok()?,
    };
    Some((value, end))
}
