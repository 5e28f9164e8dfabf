//! RedisBloom's `BF` commands. As there, some errors start with no code such as `ERR`.

use crate::base::double;
use crate::commands::prelude::*;
use crate::engine::keyspace::KeyError;
use crate::protocol::resp::Protocol;
use crate::storage::table::Object;
use crate::storage::types::bloom::{Bloom, Filter, Layer, LoadError, NoRoom, Settings};

const CAPACITY_LIMIT: i64 = 1 << 30;
const EXPANSION_LIMIT: i64 = 1 << 15;
const RATE_RANGE: &str = "ERR error rate must be in the range (0.000000, 1.000000)";
const CAPACITY_RANGE: &str = "ERR capacity must be in the range [1, 1073741824]";
const EXPANSION_RANGE: &str = "ERR expansion must be in the range [0, 32768]";
const NOT_FOUND: CmdError = CmdError::Text("ERR not found");
const FAST: &[Category] = &[Category::Fast];

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("bf.reserve", AtLeast(4), &[Write, DenyOom, Module], reserve).keys(READS_AND_UPDATES).categories(FAST)
        .doc("1.0.0", "key error_rate capacity [EXPANSION expansion] [NONSCALING]", "Makes an empty Bloom filter."),
    Command::new("bf.add", Exactly(3), &[Write, DenyOom, Module], add).keys(READS_AND_UPDATES)
        .doc("1.0.0", "key item", "Adds an item to a Bloom filter, and says whether it is new."),
    Command::new("bf.madd", AtLeast(3), &[Write, DenyOom, Module], madd).keys(READS_AND_UPDATES)
        .doc("1.0.0", "key item [item ...]", "Adds items to a Bloom filter, and says which are new."),
    Command::new("bf.insert", AtLeast(4), &[Write, DenyOom, Module], insert).keys(READS_AND_UPDATES)
        .doc("1.0.0", "key [CAPACITY capacity] [ERROR error] [EXPANSION expansion] [NOCREATE] [NONSCALING] ITEMS item [item ...]",
            "Adds items, with the settings for a filter that has to be made."),
    Command::new("bf.exists", Exactly(3), &[ReadOnly, Module, Fast], |ctx, args| test(ctx, args.at(1), args.slice(2..))).keys(READS)
        .doc("1.0.0", "key item", "Says whether an item may have been added."),
    Command::new("bf.mexists", AtLeast(3), &[ReadOnly, Module, Fast], mexists).keys(READS)
        .doc("1.0.0", "key item [item ...]", "Says of each item whether it may have been added."),
    Command::new("bf.card", Exactly(2), &[ReadOnly, Module, Fast], card).keys(READS).categories(FAST)
        .doc("2.4.4", "key", "Counts the items that were new when added."),
    Command::new("bf.info", AtLeast(2), &[ReadOnly, Module, Fast], info).keys(READS).categories(FAST)
        .doc("1.0.0", "key [CAPACITY | SIZE | FILTERS | ITEMS | EXPANSION]", "Gives the figures of a Bloom filter."),
    Command::new("bf.debug", Exactly(2), &[ReadOnly, Module, Fast], debug).keys(READS)
        .doc("1.0.0", "key", "Describes each layer of a Bloom filter."),
    Command::new("bf.scandump", Exactly(3), &[ReadOnly, Module], scandump).keys(READS)
        .doc("1.0.0", "key iterator", "Gives the next piece of a Bloom filter, for BF.LOADCHUNK."),
    Command::new("bf.loadchunk", Exactly(4), &[Write, DenyOom, Module], loadchunk).keys(READS_AND_UPDATES)
        .doc("1.0.0", "key iterator data", "Takes a piece that BF.SCANDUMP gave."),
];

fn no_room(cause: NoRoom) -> &'static str {
    match cause {
        NoRoom::Full => "ERR non scaling filter is full",
        NoRoom::TooLarge => "ERR a Bloom filter is limited to 4 GB and 1024 layers",
    }
}

fn defaults(config: &Config) -> Settings {
    Settings {
        error_rate: config.bf_error_rate,
        capacity: config.bf_initial_size,
        expansion: config.bf_expansion_factor,
        scales: true,
    }
}

fn parse_rate(word: &[u8], bad: &'static str, outside: &'static str) -> CmdResult<f64> {
    let rate = double::parse(word).ok_or(CmdError::Text(bad))?;
    (rate > 0.0 && rate < 1.0).then_some(rate).ok_or(CmdError::Text(outside))
}

fn parse_capacity(word: &[u8], bad: &'static str, outside: &'static str) -> CmdResult<u64> {
    match integer::parse(word).ok_or(CmdError::Text(bad))? {
        capacity @ 1..=CAPACITY_LIMIT => Ok(capacity as u64),
        _ => Err(CmdError::Text(outside)),
    }
}

fn parse_expansion(word: &[u8], bad: &'static str, outside: &'static str) -> CmdResult<u32> {
    match integer::parse(word).ok_or(CmdError::Text(bad))? {
        expansion @ 0..=EXPANSION_LIMIT => Ok(expansion as u32),
        _ => Err(CmdError::Text(outside)),
    }
}

/// Makes a filter unless the key has one, and says whether it did.
fn create(ctx: &mut Ctx, key: &[u8], settings: Settings) -> CmdResult<bool> {
    let mut place = ctx.db.locate(key, Intent::Write)?;
    if place.value::<Bloom>()?.is_some() {
        return Ok(false);
    }
    let filter = Filter::new(settings).map_err(|cause| CmdError::Text(no_room(cause)))?;
    place.put(filter.into_entry(key));
    ctx.db.changed_by(0, key, Event::Module("bf.reserve"));
    Ok(true)
}

fn reserve(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let [key, rate, capacity] = args.fixed();
    if args.len() > 7 {
        return Err(CmdError::Arity);
    }
    let mut settings = Settings {
        error_rate: parse_rate(rate, "ERR bad error rate", RATE_RANGE)?,
        capacity: parse_capacity(capacity, "ERR bad capacity", CAPACITY_RANGE)?,
        scales: !args.slice(4..).any(|word| word.eq_ignore_ascii_case(b"NONSCALING")),
        ..defaults(ctx.config)
    };
    let mut words = args.slice(4..);
    if words.any(|word| word.eq_ignore_ascii_case(b"EXPANSION")) {
        let word = words.next().ok_or(CmdError::Text("ERR no expansion"))?;
        settings.expansion = parse_expansion(word, "ERR bad expansion", EXPANSION_RANGE)?;
        if !settings.scales && settings.expansion > 0 {
            return Err(CmdError::Text("Nonscaling filters cannot expand"));
        }
    }
    if !create(ctx, key, settings)? {
        return Err(CmdError::Text("ERR item exists"));
    }
    ctx.db.count_changes(1);
    ctx.ok()
}

fn add(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let [key, item] = args.fixed();
    create(ctx, key, defaults(ctx.config))?;
    let filter = ctx.db.write::<Bloom>(key)?.ok_or(NOT_FOUND)?.filter_mut();
    let is_new = filter.insert(item).map_err(|cause| CmdError::Text(no_room(cause)))?;
    note_addition(ctx, key, is_new);
    ctx.reply.boolean(is_new);
    Ok(Outcome::Done)
}

fn madd(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    create(ctx, args.at(1), defaults(ctx.config))?;
    add_all(ctx, args.at(1), args.slice(2..))
}

fn insert(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (mut settings, mut may_create, mut words) = (defaults(ctx.config), true, args.slice(2..));
    loop {
        let option = keyword(words.next().ok_or(CmdError::Arity)?);
        let mut operand = || words.next().ok_or(CmdError::Arity);
        match &*option {
            b"CAPACITY" => {
                settings.capacity = parse_capacity(operand()?, "Bad capacity", "Bad capacity")?
            }
            b"ERROR" => {
                settings.error_rate = parse_rate(operand()?, "Bad error rate", "Bad error rate")?
            }
            b"EXPANSION" => {
                settings.expansion = parse_expansion(operand()?, "Bad expansion", "Bad expansion")?
            }
            b"NOCREATE" => may_create = false,
            b"NONSCALING" => settings.scales = false,
            b"ITEMS" => break,
            _ => return Err(CmdError::Text("Unknown argument received")),
        }
    }
    if words.is_empty() {
        return Err(CmdError::Arity);
    }
    if may_create {
        create(ctx, args.at(1), settings)?;
    }
    add_all(ctx, args.at(1), words)
}

fn add_all(ctx: &mut Ctx, key: &[u8], items: Args) -> CmdResult<Outcome> {
    let filter = ctx.db.write::<Bloom>(key)?.ok_or(NOT_FOUND)?.filter_mut();
    let (start, mut tried, mut changed) = (ctx.reply.position(), 0, false);
    for item in items {
        tried += 1;
        let Ok(is_new) = filter.insert(item).inspect_err(|&cause| ctx.reply.error(no_room(cause)))
        else {
            break;
        };
        changed |= is_new;
        ctx.reply.boolean(is_new);
    }
    ctx.reply.enclose(start, Aggregate::Array, tried);
    note_addition(ctx, key, changed);
    Ok(Outcome::Done)
}

/// RedisBloom counts one change for each command, whatever it added.
#[inline]
fn note_addition(ctx: &mut Ctx, key: &[u8], has_added: bool) {
    match has_added {
        true => ctx.db.changed(key, Event::Module("bf.add")),
        false => ctx.db.count_changes(1),
    }
}

fn mexists(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    ctx.reply.array(args.len() - 2);
    test(ctx, args.at(1), args.slice(2..))
}

/// A key of another type has no items.
fn test(ctx: &mut Ctx, key: &[u8], items: Args) -> CmdResult<Outcome> {
    let filter = match ctx.db.read::<Bloom>(key) {
        Err(KeyError::WrongType) => None,
        found => found?.map(Bloom::filter),
    };
    items.for_each(|item| ctx.reply.boolean(filter.is_some_and(|filter| filter.contains(item))));
    Ok(Outcome::Done)
}

fn existing<'d>(db: &'d mut Keyspace, key: &[u8]) -> CmdResult<&'d Filter> {
    Ok(db.read::<Bloom>(key)?.ok_or(NOT_FOUND)?.filter())
}

fn card(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let items = ctx.db.read::<Bloom>(args.at(1))?.map_or(0, |bloom| bloom.filter().items());
    reply_figure(ctx.reply, Some(items));
    Ok(Outcome::Done)
}

/// A loaded header can claim more items than a reply can hold.
fn reply_figure(reply: &mut Replies, figure: Option<u64>) {
    match figure {
        Some(figure) => reply.integer(figure.try_into().unwrap_or(i64::MAX)),
        None => reply.null(),
    }
}

fn info(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    if args.len() > 3 {
        return Err(CmdError::Arity);
    }
    let filter = existing(ctx.db, args.at(1))?;
    let layers = filter.layers();
    let figures = [
        ("CAPACITY", "Capacity", Some(layers.iter().map(|layer| layer.shape.capacity).sum())),
        ("SIZE", "Size", Some(filter.memory_usage() as u64)),
        ("FILTERS", "Number of filters", Some(layers.len() as u64)),
        ("ITEMS", "Number of items inserted", Some(filter.items())),
        ("EXPANSION", "Expansion rate", filter.expansion().map(u64::from)),
    ];
    let is_wanted =
        |option: &str| args.get(2).is_none_or(|word| word.eq_ignore_ascii_case(option.as_bytes()));
    let wanted: Vec<_> = figures.into_iter().filter(|(option, ..)| is_wanted(option)).collect();
    match (&wanted[..], ctx.reply.protocol()) {
        ([], _) => return Err(CmdError::Text("Invalid information value")),
        (&[(.., figure)], Protocol::Resp2) => {
            ctx.reply.array(1);
            reply_figure(ctx.reply, figure);
        }
        _ => {
            ctx.reply.map(wanted.len());
            for (_, label, figure) in wanted {
                ctx.reply.status(label);
                reply_figure(ctx.reply, figure);
            }
        }
    }
    Ok(Outcome::Done)
}

fn debug(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let filter = existing(ctx.db, args.at(1))?;
    ctx.reply.array(1 + filter.layers().len());
    ctx.reply.bulk(format!("size:{}", filter.items()));
    for Layer { shape, items, .. } in filter.layers() {
        ctx.reply.bulk(format!(
            "bytes:{} bits:{} hashes:{} hashwidth:64 capacity:{} size:{items} ratio:{}",
            shape.bytes(),
            shape.bits,
            shape.hashes,
            shape.capacity,
            shape.error_rate
        ));
    }
    Ok(Outcome::Done)
}

/// A cursor is one more than the offset at which a piece ends. The header ends at offset 0.
fn scandump(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let filter = existing(ctx.db, args.at(1))?;
    let cursor =
        integer::parse(args.at(2)).ok_or(CmdError::Text("Second argument must be numeric"))?;
    let (next, piece) = match cursor.cast_unsigned() as usize {
        0 => (1, filter.header()),
        cursor => {
            let piece = filter.piece(cursor - 1);
            (if piece.is_empty() { 0 } else { cursor + piece.len() }, piece)
        }
    };
    ctx.reply.array(2);
    ctx.reply.count(next);
    ctx.reply.bulk(piece);
    Ok(Outcome::Done)
}

fn loadchunk(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let [key, cursor, piece] = args.fixed();
    let cursor =
        integer::parse(cursor).ok_or(CmdError::Text("ERR Second argument must be numeric"))?;
    let mut place = ctx.db.locate(key, Intent::Write)?;
    let loaded = match place.value_mut::<Bloom>()? {
        None if cursor == 1 => {
            Filter::from_header(piece).map(|new| _ = place.put(new.into_entry(key)))
        }
        None => return Err(NOT_FOUND),
        Some(bloom) => {
            let at = usize::try_from(cursor).ok().and_then(|end| end.checked_sub(piece.len() + 1));
            at.ok_or(LoadError::Malformed).and_then(|at| bloom.filter_mut().load_piece(at, piece))
        }
    };
    loaded.map_err(|error| {
        CmdError::Text(match error {
            LoadError::Malformed => "ERR received bad data",
            LoadError::NoLayer => "ERR invalid offset - no link found",
            LoadError::PastLayer => "ERR invalid chunk - Too big for current filter",
        })
    })?;
    ctx.db.changed(key, Event::Module("bf.loadchunk"));
    ctx.ok()
}
