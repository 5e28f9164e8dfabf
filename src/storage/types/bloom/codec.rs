//! Bloom filters in snapshots and in append-only files, as RedisBloom has them.

use super::{Bloom, Filter, Shape};
use crate::storage::types::prelude::*;

pub const DESCRIPTOR: Descriptor = Descriptor {
    name: "MBbloom--",
    encoding: |_| "raw",
    len: |entry| Bloom::view(entry).filter().items() as usize,
    removal_copies_chunks: false,
    stored_as: StoredAs::Module { noun: "a Bloom filter", versions: 2..=4, save, load },
    rewrite,
    // A module's value counts only if the module says how, and RedisBloom does not.
    digest: |_, _| {},
};

fn save(entry: &Entry, out: &mut module::Writer) {
    let filter = Bloom::view(entry).filter();
    out.unsigned(filter.items);
    out.unsigned(filter.layers.len() as u64);
    filter.options_and_expansion().into_iter().for_each(|number| out.unsigned(number.into()));
    for layer in &filter.layers {
        out.unsigned(layer.shape.capacity);
        out.double(layer.shape.error_rate);
        out.unsigned(layer.shape.hashes.into());
        out.double(layer.shape.bits_per_item);
        out.unsigned(layer.shape.bits);
        // Only old filters have a power of two here.
        out.unsigned(0);
        out.string(layer.read(0), layer.shape.bytes());
        out.unsigned(layer.items);
    }
}

fn load(key: &[u8], input: &mut module::Reader) -> Result<Entry, Cause> {
    let (items, count, options) = (input.unsigned()?, input.unsigned()?, setting(input)?);
    let expansion = if input.version < 4 { 2 } else { setting(input)? };
    let Some(mut filter) = Filter::without_layers(items, options, expansion) else {
        return Err(Cause::Unsupported("a Bloom filter with 32-bit hashes or no growth".into()));
    };
    ensure(count > 0, "a Bloom filter has no layer")?;
    for _ in 0..count {
        let shape = Shape {
            capacity: input.unsigned()?,
            error_rate: input.double()?,
            hashes: setting(input)?,
            bits_per_item: input.double()?,
            bits: input.unsigned()?,
        };
        let (power, bytes, items) = (setting(input)?, input.string()?, input.unsigned()?);
        let is_sound = (power == 0 || 1u64.checked_shl(power) == Some(shape.bits))
            && filter.load_layer(shape, items, &bytes).is_ok();
        ensure(is_sound, "a layer of a Bloom filter has impossible sizes")?;
    }
    Ok(filter.into_entry(key))
}

fn setting(input: &mut module::Reader) -> Result<u32, Cause> {
    input.unsigned()?.try_into().or(Err(Cause::Corrupt("a Bloom filter's setting is too large")))
}

fn rewrite(entry: &Entry, out: &mut CommandWriter, _: &SaveOptions) {
    let filter = Bloom::view(entry).filter();
    out.command("BF.LOADCHUNK", &[b"1", &filter.header()]);
    let mut offset = 0;
    for piece in filter.layers().iter().flat_map(|layer| layer.read(0)) {
        offset += piece.len();
        out.command("BF.LOADCHUNK", &[(offset + 1).to_string().as_bytes(), piece]);
    }
}
