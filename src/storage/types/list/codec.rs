//! Lists in snapshots, in append-only files and in digests.

use std::iter;

use super::element::Elements;
use super::run::Run;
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
const NODE_SIZE: usize = 8192 - 7;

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

fn save(entry: &Entry, out: &mut Output, _: u8) {
    let (list, mut fill) = (List::view(entry), NodeFill::FULL);
    let mut nodes = 0;
    list.for_each(|element| nodes += usize::from(fill.add(element)));
    out.count(nodes);
    let (mut fill, mut listpack) = (NodeFill::FULL, listpack::Builder::default());
    let end_node = |out: &mut Output, listpack: &mut listpack::Builder| {
        if !listpack.is_empty() {
            out.length(LISTPACK);
            listpack.finish(|bytes| out.string(bytes));
        }
        out.spill_if_long();
    };
    list.for_each(|element| {
        if fill.add(element) {
            end_node(out, &mut listpack);
        }
        match element {
            Element::Text(text) if fill.0 > NODE_SIZE => {
                out.length(ELEMENT);
                out.string(text);
            }
            _ => listpack.push(element),
        }
    });
    end_node(out, &mut listpack);
}

fn rewrite(entry: &Entry, out: &mut CommandWriter, _: &SaveOptions) {
    let mut digits = itoa::Buffer::new();
    let mut push = |packed: &[u8]| {
        out.batches("RPUSH", Elements(packed), |it, words| words.push(it.text(&mut digits)));
    };
    match List::view(entry).chain() {
        Some(chain) => chain.chunks.iter().for_each(|chunk| push(&chunk.read())),
        None => push(entry.packed()),
    }
}

fn digest(entry: &Entry, digest: &mut Digest) {
    let mut digits = itoa::Buffer::new();
    List::view(entry).for_each(|element| digest.chain(element.text(&mut digits)));
}
