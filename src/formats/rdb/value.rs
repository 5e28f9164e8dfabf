//! Turns the bytes of a value into an entry.

use super::{Cause, Error, Limits, RawKey};
use crate::storage::codec::tags::{self, tag};
use crate::storage::codec::{Input, Source, module};
use crate::storage::table::Entry;
use crate::storage::types::{DESCRIPTORS, Loaded, StoredAs, StoredKey};

/// Validates a value in full and builds its entry, with its deadline but no access data. Keys and
/// fields that have expired are kept. `None` is an empty collection, which old files may have.
#[inline]
pub fn decode(key: RawKey, limits: &Limits) -> Result<Option<Entry>, Error> {
    build(key, limits).map_err(|cause| {
        // The reader has found the value's end, so only a string's contents can fall short.
        let cause = match cause {
            Cause::Truncated => Cause::Corrupt("an element runs past the end of its value"),
            other => other,
        };
        Error { offset: key.offset, key: Some(key.name.to_vec()), cause }
    })
}

#[inline]
fn build(key: RawKey, limits: &Limits) -> Loaded {
    let RawKey { name, deadline, tag, dialect, value, .. } = key;
    if key.needs_module {
        return Err(Cause::Unsupported("a module's metadata on a key".into()));
    }
    let load = DESCRIPTORS.iter().find_map(|descriptor| match descriptor.stored_as {
        StoredAs::Native { tags, load, .. } if tags.contains(&tag) => Some(load),
        _ => None,
    });
    let entry = match load {
        Some(load) => load(StoredKey { name, deadline, tag, dialect }, &mut Input(value), limits)?,
        None if tag == tag::MODULE => Some(build_module_value(name, Input(value))?),
        None => return Err(tags::refusal(tag, dialect)),
    };
    Ok(entry.map(|entry| entry.with_deadline(deadline)))
}

fn build_module_value(key: &[u8], mut input: Input) -> Result<Entry, Cause> {
    let id = input.length()?;
    let (name, version) = (module::name(id), module::version(id));
    let stored_as = DESCRIPTORS.iter().find(|it| it.name == name).map(|it| &it.stored_as);
    let Some(StoredAs::Module { noun, versions, load, .. }) = stored_as else {
        return Err(Cause::Unsupported(format!("a value of the module type '{name}'")));
    };
    if !versions.contains(&version) {
        return Err(Cause::Unsupported(format!("{noun} in encoding {version}")));
    }
    let mut fields = module::Reader { input, version, noun };
    let entry = load(key, &mut fields)?;
    fields.end().map(|()| entry)
}
