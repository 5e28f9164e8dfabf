//! Lists in snapshots, in append-only files and in digests.

use std::borrow::Cow;
use std::iter;

use super::element::Elements;
use super::run::{Amount, LISTPACK_FRAME, Run};
use super::{End, List};
use crate::storage::types::prelude::*;

pub const DESCRIPTOR: Descriptor = Descriptor {
    name: "list",
    encoding: |entry| List::view(entry).encoding(),
    len: |entry| List::view(entry).len(),
    removal_copies_chunks: true,
    stored_as: StoredAs::Native {
        number: 1,
        tags: &[tag::LIST, tag::LIST_ZIPLIST, tag::LIST_ZIPLISTS, tag::LIST_LISTPACKS],
        tag_of: |_, _| tag::LIST_LISTPACKS,
        save,
        load,
    },
    rewrite,
    digest,
};

// What a node holds.
const ELEMENT: u64 = 1;
const LISTPACK: u64 = 2;
/// What the elements of a node may take, so that it is within Redis's default of 8 KB. A larger
/// element is a node by itself, with no listpack around it.
const NODE_SIZE: usize = 8192 - LISTPACK_FRAME;

fn load(key: StoredKey, input: &mut Input, limits: &ValueLimits) -> Loaded {
    let mut entry = List::empty(key.name);
    let list = List::view_mut(&mut entry);
    let nodes = if key.tag == tag::LIST_ZIPLIST { 1 } else { input.length()? };
    for _ in 0..nodes {
        let form = match key.tag {
            tag::LIST => ELEMENT,
            tag::LIST_LISTPACKS => input.length()?,
            _ => LISTPACK,
        };
        let bytes = input.string()?;
        match form {
            ELEMENT => list.push(End::Tail, iter::once(&*bytes), limits.list),
            LISTPACK
                if key.tag == tag::LIST_LISTPACKS
                    && let Some((packed, count)) = listpack::short_texts(&bytes) =>
            {
                list.extend_packed(&packed, Amount { count, size: packed.len() }, limits.list)
            }
            LISTPACK => list.extend(&mut listpack::unpack(key.tag, &bytes)?, limits.list),
            _ => return Err(Cause::Corrupt("a list has an unknown kind of node")),
        }
    }
    Ok((!list.is_empty()).then_some(entry))
}

/// How full the node that is being written is.
struct NodeFill(usize);

impl NodeFill {
    const FULL: Self = Self(NODE_SIZE);

    /// Adds an element, and says whether it starts a new node.
    #[inline]
    fn add(&mut self, element: Element) -> bool {
        let size = element.listpack_size();
        let starts_node = self.0 + size > NODE_SIZE;
        self.0 = if starts_node { size } else { self.0 + size };
        starts_node
    }
}

/// No node spans chunks, and most chunks are one node.
fn save(entry: &Entry, out: &mut Output, _: u8) {
    let mut listpack = listpack::Builder::default();
    let Some(chain) = List::view(entry).chain() else {
        out.count(count_nodes(entry.amount(), || entry.packed().into()));
        return save_nodes(entry.amount(), entry.packed(), &mut listpack, out);
    };
    out.count(chain.chunks.iter().map(|it| count_nodes(it.amount(), || it.read())).sum());
    for chunk in &chain.chunks {
        match chunk.compressed_listpack() {
            Some((stored, len)) if chunk.amount().size <= NODE_SIZE && out.compresses() => {
                out.length(LISTPACK);
                out.compressed_string(stored, len);
                out.spill_if_long();
            }
            _ => save_nodes(chunk.amount(), &chunk.read(), &mut listpack, out),
        }
    }
}

fn count_nodes<'a>(amount: Amount, packed: impl FnOnce() -> Cow<'a, [u8]>) -> usize {
    if amount.size <= NODE_SIZE || amount.count <= 1 {
        return amount.count.min(1);
    }
    let mut fill = NodeFill::FULL;
    Elements(&packed()).filter(|element| fill.add(*element)).count()
}

fn save_nodes(amount: Amount, packed: &[u8], listpack: &mut listpack::Builder, out: &mut Output) {
    let end_node = |out: &mut Output, listpack: &mut listpack::Builder| {
        if !listpack.is_empty() {
            out.length(LISTPACK);
            listpack.finish(|bytes| out.string(bytes));
        }
        out.spill_if_long();
    };
    if amount.size <= NODE_SIZE {
        Elements(packed).add_to(listpack);
        return end_node(out, listpack);
    }
    let mut fill = NodeFill::FULL;
    for element in Elements(packed) {
        if fill.add(element) {
            end_node(out, listpack);
        }
        match element {
            Element::Text(text) if fill.0 > NODE_SIZE => {
                out.length(ELEMENT);
                out.string(text);
            }
            _ => listpack.push(element),
        }
    }
    end_node(out, listpack);
}

fn rewrite(entry: &Entry, out: &mut CommandWriter, _: &SaveOptions) {
    let (mut batch, mut digits) = (out.batch("RPUSH"), itoa::Buffer::new());
    List::view(entry).for_each(|element| batch.add(|words| words.push(element.text(&mut digits))));
    batch.flush();
}

fn digest(entry: &Entry, digest: &mut Digest) {
    let mut digits = itoa::Buffer::new();
    List::view(entry).for_each(|element| digest.chain(element.text(&mut digits)));
}
