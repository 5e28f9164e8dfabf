//! Bloom filters, as values of RedisBloom's module type.

use crate::storage::codec::Cause;
use crate::storage::codec::error::ensure;
use crate::storage::codec::input::{Input, Source};
use crate::storage::codec::output::Output;
use crate::storage::codec::tags::{self, field};
use crate::storage::types::bloom::{Filter, Shape};

/// `MBbloom--`, and the version of its encoding in the low bits.
const MODULE_ID: u64 = 0x3016_e5a2_89be_f804;
const VERSION_MASK: u64 = 0x3ff;

pub fn write(out: &mut Output, filter: &Filter) {
    let unsigned = |out: &mut Output, number: u64| {
        out.length(field::UNSIGNED);
        out.length(number);
    };
    let double = |out: &mut Output, number: f64| {
        out.length(field::DOUBLE);
        out.raw(&number.to_le_bytes());
    };
    out.length(MODULE_ID);
    unsigned(out, filter.items());
    unsigned(out, filter.layers().len() as u64);
    filter.options_and_expansion().into_iter().for_each(|number| unsigned(out, number.into()));
    for layer in filter.layers() {
        unsigned(out, layer.shape.capacity);
        double(out, layer.shape.error_rate);
        unsigned(out, layer.shape.hashes.into());
        double(out, layer.shape.bits_per_item);
        unsigned(out, layer.shape.bits);
        // Only old filters have a power of two here.
        unsigned(out, 0);
        out.length(field::STRING);
        out.string_of(layer.read(0), layer.shape.bytes());
        unsigned(out, layer.items);
        out.offer();
    }
    out.length(field::END);
}

pub fn read(input: &mut Input) -> Result<Filter, Cause> {
    let id = input.length()?;
    let (name, version) = (id & !VERSION_MASK, id & VERSION_MASK);
    if name != MODULE_ID & !VERSION_MASK {
        let name = tags::module_name(id);
        return Err(Cause::Unsupported(format!("a value of the module type '{name}'")));
    }
    if !(2..=MODULE_ID & VERSION_MASK).contains(&version) {
        return Err(Cause::Unsupported(format!("a Bloom filter in encoding {version}")));
    }
    let (items, count, options) = (unsigned(input)?, unsigned(input)?, small(input)?);
    let expansion = if version < 4 { 2 } else { small(input)? };
    let Some(mut filter) = Filter::without_layers(items, options, expansion) else {
        return Err(Cause::Unsupported("a Bloom filter with 32-bit hashes or no growth".into()));
    };
    ensure(count > 0, "a Bloom filter has no layer")?;
    for _ in 0..count {
        let shape = Shape {
            capacity: unsigned(input)?,
            error_rate: double(input)?,
            hashes: small(input)?,
            bits_per_item: double(input)?,
            bits: unsigned(input)?,
        };
        let power = small(input)?;
        expect(input, field::STRING)?;
        let (bytes, items) = (input.string()?, unsigned(input)?);
        let is_sound = (power == 0 || 1u64.checked_shl(power) == Some(shape.bits))
            && filter.load_layer(shape, items, &bytes).is_ok();
        ensure(is_sound, "a layer of a Bloom filter has impossible sizes")?;
    }
    expect(input, field::END).map(|()| filter)
}

fn expect(input: &mut Input, kind: u64) -> Result<(), Cause> {
    ensure(input.length()? == kind, "a Bloom filter has a field of the wrong kind")
}

fn unsigned(input: &mut Input) -> Result<u64, Cause> {
    expect(input, field::UNSIGNED).and_then(|()| input.length())
}

fn small(input: &mut Input) -> Result<u32, Cause> {
    unsigned(input)?.try_into().or(Err(Cause::Corrupt("a Bloom filter's setting is too large")))
}

fn double(input: &mut Input) -> Result<f64, Cause> {
    expect(input, field::DOUBLE).and_then(|()| input.array().map(f64::from_le_bytes))
}
