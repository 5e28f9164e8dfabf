//! What Redis had before listpacks: ziplists until 7.0, and zipmaps until 2.6. Both are only read.

use super::{Cause, Element, Input, Source, ensure};

const END: u8 = 0xff;
/// Stands before a length of four bytes.
const LONG: u8 = 0xfe;

fn length(input: &mut Input) -> Result<u64, Cause> {
    match input.byte()? {
        END => Err(Cause::Corrupt("a ziplist or zipmap ends too early")),
        LONG => Ok(u32::from_le_bytes(input.array()?).into()),
        len => Ok(len.into()),
    }
}

/// `size (4) | offset of the last (4) | count (2) | size of the previous, encoding, data | ... | 0xff`
pub(super) fn ziplist(bytes: &[u8]) -> Result<Vec<Element<'_>>, Cause> {
    let mut input = Input(bytes);
    let size = u32::from_le_bytes(input.array()?) as usize;
    let last = u32::from_le_bytes(input.array()?) as usize;
    let count = u16::from_le_bytes(input.array()?);
    let is_whole = size == bytes.len() && input.0.split_off_last() == Some(&END);
    ensure(is_whole, "a ziplist does not end where its header says")?;
    let (mut elements, mut previous) = (Vec::new(), 0);
    while !input.0.is_empty() {
        let before = input.0.len();
        ensure(length(&mut input)? == previous as u64, "a ziplist element has the wrong length")?;
        elements.push(ziplist_element(&mut input)?);
        previous = before - input.0.len();
    }
    let is_counted = count == u16::MAX || usize::from(count) == elements.len();
    let is_last = elements.is_empty() || last == size - 1 - previous;
    ensure(is_counted && is_last, "a ziplist does not match its header")?;
    Ok(elements)
}

fn ziplist_element<'a>(input: &mut Input<'a>) -> Result<Element<'a>, Cause> {
    let width = match input.byte()? {
        // The lengths of strings are encoded as in the file itself.
        first @ ..=0x80 => {
            let len = input.length_after(first)?;
            return input.take(len).map(Element::Text);
        }
        small @ 0xf1..=0xfd => return Ok(Element::Integer((small - 0xf1).into())),
        0xfe => 1,
        0xc0 => 2,
        0xf0 => 3,
        0xd0 => 4,
        0xe0 => 8,
        _ => return Err(Cause::Corrupt("a ziplist element has an unknown encoding")),
    };
    input.signed(width).map(Element::Integer)
}

/// `count (1) | length, field, length, spare (1), value, that many spare bytes | ... | 0xff`
pub(super) fn zipmap(bytes: &[u8]) -> Result<Vec<Element<'_>>, Cause> {
    let mut input = Input(bytes);
    let count = input.byte()?;
    ensure(input.0.split_off_last() == Some(&END), "a zipmap has no end")?;
    let mut elements = Vec::new();
    while !input.0.is_empty() {
        let len = length(&mut input)?;
        elements.push(Element::Text(input.take(len)?));
        let (len, spare) = (length(&mut input)?, input.byte()?);
        elements.push(Element::Text(input.take(len)?));
        input.skip(spare.into())?;
    }
    let is_counted = count >= LONG || usize::from(count) * 2 == elements.len();
    ensure(is_counted, "a zipmap has the wrong count")?;
    Ok(elements)
}
