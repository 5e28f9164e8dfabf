//! `cjson.encode`.

use std::io::Write as _;

use super::{ARRAY_MARK, Setting, expect_one_argument};
use crate::services::scripting::interpreter::lua::{Exit, Index, Kind, Lua, Outcome};
use crate::services::scripting::interpreter::values::array_keys;

pub(super) fn encode(lua: &mut Lua) -> Outcome {
    expect_one_argument(lua)?;
    let (depth_limit, precision) = (Setting::EncodeDepth.of(lua), Setting::Precision.of(lua));
    let mut encoder = Encoder { out: Vec::with_capacity(256), depth_limit, precision };
    encoder.value(lua, 0)?;
    lua.push_bytes(encoder.out);
    Ok(1)
}

struct Encoder {
    out: Vec<u8>,
    depth_limit: usize,
    precision: usize,
}

#[cold]
fn unencodable(lua: &Lua, kind: Kind, reason: &str) -> Exit {
    lua.fail(format!("Cannot serialise {}: {reason}", kind.name()))
}

impl Encoder {
    /// Pops the value on top.
    fn value(&mut self, lua: &mut Lua, depth: usize) -> Result<(), Exit> {
        match lua.kind(-1) {
            Kind::String => self.string(lua, lua.string(-1))?,
            Kind::Number => self.number(lua, lua.number(-1).unwrap_or_default())?,
            Kind::Boolean if lua.is_true(-1) => self.out.extend(b"true"),
            Kind::Boolean => self.out.extend(b"false"),
            Kind::Nil | Kind::Null => self.out.extend(b"null"),
            Kind::Table => self.table(lua, depth + 1)?,
            kind => return Err(unencodable(lua, kind, "type not supported")),
        }
        lua.pop(1);
        lua.check_memory(self.out.len())
    }

    fn string(&mut self, lua: &Lua, text: &[u8]) -> Result<(), Exit> {
        let needs_escape = |byte: &u8| matches!(byte, ..b' ' | b'"' | b'\\' | b'/' | 0x7f);
        self.out.push(b'"');
        for piece in text.split_inclusive(needs_escape) {
            let Some((last, plain)) = piece.split_last().filter(|(last, _)| needs_escape(last))
            else {
                self.out.extend_from_slice(piece);
                break;
            };
            self.out.extend_from_slice(plain);
            match b"\"\\/\x08\t\n\x0c\r".iter().position(|byte| byte == last) {
                Some(at) => self.out.extend([b'\\', b"\"\\/btnfr"[at]]),
                None => _ = write!(self.out, "\\u{last:04x}"),
            }
            lua.check_memory(self.out.len())?;
        }
        self.out.push(b'"');
        Ok(())
    }

    fn number(&mut self, lua: &mut Lua, value: f64) -> Result<(), Exit> {
        if value.is_finite() {
            write_general(&mut self.out, value, self.precision);
            return Ok(());
        }
        self.out.extend_from_slice(match Setting::EncodesInvalid.of(lua) {
            0 => return Err(unencodable(lua, Kind::Number, "must not be NaN or Inf")),
            1 if value.is_nan() => b"nan",
            1 if value > 0.0 => b"inf",
            1 => b"-inf",
            _ => b"null",
        });
        Ok(())
    }

    /// Each level takes a place on Lua's stack, whose limit bounds the recursion at any setting.
    fn table(&mut self, lua: &mut Lua, depth: usize) -> Result<(), Exit> {
        let table = lua.top();
        if depth > self.depth_limit || !lua.reserve(3) {
            return Err(lua.fail(format!("Cannot serialise, excessive nesting ({depth})")));
        }
        let len = array_len(lua, table)?;
        lua.set_top(table);
        let Some(len) = len else { return self.object(lua, table, depth) };
        self.out.push(b'[');
        for position in 1..=len {
            self.out.extend((position > 1).then_some(b','));
            lua.push_element(table, position);
            self.value(lua, depth)?;
        }
        self.out.push(b']');
        Ok(())
    }

    fn object(&mut self, lua: &mut Lua, table: Index, depth: usize) -> Result<(), Exit> {
        self.out.push(b'{');
        let start = self.out.len();
        let mut pairs = lua.pairs(table);
        while let Some(lua) = &mut pairs.next() {
            self.out.extend((self.out.len() > start).then_some(b','));
            match lua.kind(-2) {
                Kind::String => self.string(lua, lua.string(-2))?,
                Kind::Number => {
                    self.out.push(b'"');
                    self.number(lua, lua.number(-2).unwrap_or_default())?;
                    self.out.push(b'"');
                }
                kind => return Err(unencodable(lua, kind, "table key must be a number or string")),
            }
            self.out.push(b':');
            self.value(lua, depth)?;
        }
        self.out.push(b'}');
        Ok(())
    }
}

/// `None` for an object. Values may stay on the stack.
fn array_len(lua: &mut Lua, table: Index) -> Result<Option<Index>, Exit> {
    if lua.push_metatable(table) && lua.push_field(-1, ARRAY_MARK) != Kind::Nil && lua.is_true(-1) {
        return Ok(Some(lua.len(table) as Index));
    }
    let Some((count @ 1.., highest)) = array_keys(lua, table) else { return Ok(None) };
    let is_sparse = highest > count
        && highest > Setting::SparseSafe.of(lua)
        && (1..highest.div_ceil(count)).contains(&Setting::SparseRatio.of(lua));
    match Index::try_from(highest) {
        Ok(len) if !is_sparse => Ok(Some(len)),
        _ if Setting::ConvertsSparse.of(lua) == 1 || highest > Index::MAX as usize => Ok(None),
        _ => Err(unencodable(lua, Kind::Table, "excessively sparse array")),
    }
}

/// C's `%.*g`.
fn write_general(out: &mut Vec<u8>, value: f64, precision: usize) {
    let whole = value as i64;
    if whole as f64 == value && whole != 0 && whole.unsigned_abs() < 10u64.pow(precision as u32) {
        return out.extend(itoa::Buffer::new().format(whole).bytes());
    }
    let scientific = format!("{value:.*e}", precision - 1);
    let (digits, exponent) = scientific.split_once('e').expect("a finite number has an exponent");
    let exponent: i32 = exponent.parse().expect("an exponent is an integer");
    let trimmed = |digits: &str| match digits.contains('.') {
        true => digits.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => digits.to_owned(),
    };
    if (-4..precision as i32).contains(&exponent) {
        let decimals = (precision as i32 - 1 - exponent) as usize;
        out.extend(trimmed(&format!("{value:.decimals$}")).bytes());
    } else {
        _ = write!(out, "{}e{exponent:+03}", trimmed(digits));
    }
}
