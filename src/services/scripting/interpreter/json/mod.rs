//! The `cjson` library, and its settings.

mod decode;
mod encode;

use std::ops::RangeInclusive;

use super::lua::{CAPTURED, Exit, Index, Kind, Lua, Native, Outcome};

/// This field of a metatable makes a table an array, even an empty table.
const ARRAY_MARK: &str = "__is_cjson_array";

/// The functions of an instance from `cjson.new` capture a table of these. That table is empty for
/// the global instance, whose settings are shared with other interpreters.
#[derive(Clone, Copy)]
enum Setting {
    ConvertsSparse = 1,
    SparseRatio,
    SparseSafe,
    EncodeDepth,
    DecodeDepth,
    Precision,
    KeepsBuffer,
    EncodesInvalid,
    DecodesInvalid,
    MarksArrays,
}

/// In the order of `Setting`.
pub type JsonSettings = [i32; 10];

pub const DEFAULT_JSON_SETTINGS: JsonSettings = [0, 2, 10, 1000, 1000, 14, 1, 0, 1, 0];

enum Values {
    Between(RangeInclusive<i32>),
    /// The first two are also `false` and `true`.
    Named(&'static [&'static str]),
}

const SWITCH: Values = Values::Named(&["off", "on"]);
const COUNT: Values = Values::Between(0..=i32::MAX);
const DEPTH: Values = Values::Between(1..=i32::MAX);

const NATIVES: &[(&str, Native)] = &[
    ("encode", encode::encode),
    ("decode", decode::decode),
    ("encode_sparse_array", |lua| {
        let ratio = (Setting::SparseRatio, COUNT);
        configure(lua, &[(Setting::ConvertsSparse, SWITCH), ratio, (Setting::SparseSafe, COUNT)])
    }),
    ("encode_max_depth", |lua| configure(lua, &[(Setting::EncodeDepth, DEPTH)])),
    ("decode_max_depth", |lua| configure(lua, &[(Setting::DecodeDepth, DEPTH)])),
    ("encode_number_precision", |lua| {
        configure(lua, &[(Setting::Precision, Values::Between(1..=14))])
    }),
    ("encode_keep_buffer", |lua| configure(lua, &[(Setting::KeepsBuffer, SWITCH)])),
    ("encode_invalid_numbers", |lua| {
        configure(lua, &[(Setting::EncodesInvalid, Values::Named(&["off", "on", "null"]))])
    }),
    ("decode_invalid_numbers", |lua| configure(lua, &[(Setting::DecodesInvalid, SWITCH)])),
    ("decode_array_with_array_mt", |lua| configure(lua, &[(Setting::MarksArrays, SWITCH)])),
    ("new", |lua| {
        lua.check_memory(0)?;
        push_instance(lua, &DEFAULT_JSON_SETTINGS);
        Ok(1)
    }),
];

pub(super) fn push_library(lua: &mut Lua) {
    push_instance(lua, &[]);
}

fn push_instance(lua: &mut Lua, settings: &[i32]) {
    lua.push_table(0, 14);
    lua.push_table(settings.len(), 0);
    for (&value, position) in settings.iter().zip(1..) {
        lua.push_number(value);
        lua.set_element(-2, position);
    }
    for (name, native) in NATIVES {
        lua.push_copy(-1);
        lua.push_closure(*native);
        lua.set_field(-3, name);
    }
    lua.pop(1);
    lua.push_null();
    lua.set_field(-2, "null");
    lua.set_strings(&[("_NAME", "cjson"), ("_VERSION", "2.1.0")]);
}

impl Setting {
    fn of(self, lua: &mut Lua) -> usize {
        lua.push_element(CAPTURED, self as Index);
        let own = lua.number(-1);
        lua.pop(1);
        own.map_or_else(|| global_settings(lua)[self as usize - 1] as usize, |own| own as usize)
    }

    fn set(self, lua: &mut Lua, value: i32) {
        if lua.len(CAPTURED) > 0 {
            lua.push_number(value);
            return lua.set_element(CAPTURED, self as Index);
        }
        let mut settings = global_settings(lua);
        settings[self as usize - 1] = value;
        lua.state().json.set(Some(settings));
    }
}

/// A script works on a copy, so one that puts a setting back has changed nothing.
#[inline]
fn global_settings(lua: &Lua) -> JsonSettings {
    let settings = lua.state().json.get().unwrap_or_else(|| lua.server().json_settings());
    lua.state().json.set(Some(settings));
    settings
}

/// Changes each setting whose argument is given, and returns them all.
fn configure(lua: &mut Lua, settings: &[(Setting, Values)]) -> Outcome {
    let count = settings.len() as Index;
    if lua.top() > count {
        return Err(lua.bad_argument(count + 1, "found too many arguments"));
    }
    lua.set_top(count);
    for ((setting, values), position) in settings.iter().zip(1..) {
        if !lua.is_omitted(position) {
            let value = read_setting(lua, position, values)?;
            setting.set(lua, value);
        }
        match (values, setting.of(lua)) {
            (Values::Between(_), value) => lua.push_number(value as f64),
            (Values::Named(_), value @ ..2) => lua.push_boolean(value == 1),
            (Values::Named(names), value) => lua.push_bytes(names[value]),
        }
    }
    Ok(count)
}

fn read_setting(lua: &Lua, position: Index, values: &Values) -> Result<i32, Exit> {
    match values {
        Values::Between(range) => Some(lua.int_argument(position)?)
            .filter(|value| range.contains(value))
            .ok_or_else(|| {
                let (low, high) = (range.start(), range.end());
                lua.bad_argument(1, &format!("expected integer between {low} and {high}"))
            }),
        Values::Named(_) if lua.kind(position) == Kind::Boolean => Ok(lua.is_true(position).into()),
        Values::Named(names) => {
            let given = String::from_utf8_lossy(lua.string_argument(position)?);
            let found = names.iter().position(|name| *name == given).map(|at| at as i32);
            found.ok_or_else(|| lua.bad_argument(position, &format!("invalid option '{given}'")))
        }
    }
}

fn expect_one_argument(lua: &Lua) -> Result<(), Exit> {
    if lua.top() == 1 { Ok(()) } else { Err(lua.bad_argument(1, "expected 1 argument")) }
}
