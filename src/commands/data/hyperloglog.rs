//! HyperLogLog commands. The format of a sketch is up to `types::hyperloglog`.

use crate::commands::prelude::*;
use crate::storage::types::hyperloglog::{Corrupt, HyperLogLog, Registers, self_test};
use crate::storage::types::{Str, bits};

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("pfadd", AtLeast(2), &[Write, DenyOom, Fast], pfadd).keys(INSERTS)
        .doc("2.8.9", "key [element [element ...]]", "Lets a HyperLogLog see some elements."),
    Command::new("pfcount", AtLeast(2), &[ReadOnly], pfcount)
        .keys(&[KeySpec::from(1, &[Rw, Access])]).traits(Traits::MAY_REPLICATE)
        .doc("2.8.9", "key [key ...]", "Estimates how many distinct elements some HyperLogLogs have seen."),
    Command::new("pfmerge", AtLeast(2), &[Write, DenyOom], pfmerge)
        .keys(&[KeySpec::at(1, &[Rw, Access, Insert]), KeySpec::from(2, &[Ro, Access])])
        .doc("2.8.9", "destkey [sourcekey [sourcekey ...]]", "Lets a HyperLogLog see all that others have seen."),
    Command::new("pfdebug", Exactly(3), &[Write, DenyOom, Admin], pfdebug)
        .keys(&[KeySpec::at(2, &[Rw, Access])])
        .doc("2.8.9", "subcommand key", "Shows or changes how a HyperLogLog is encoded."),
    Command::new("pfselftest", Exactly(1), &[Admin], pfselftest).alone()
        .doc("2.8.9", "", "Checks the HyperLogLog code on random elements."),
];

const NOT_A_SKETCH: CmdError =
    CmdError::Text("WRONGTYPE Key is not a valid HyperLogLog string value.");

impl From<Corrupt> for CmdError {
    fn from(_: Corrupt) -> Self {
        Self::Text("INVALIDOBJ Corrupted HLL object detected")
    }
}

fn read<'a>(db: &'a mut Keyspace, key: &[u8]) -> CmdResult<Option<&'a HyperLogLog>> {
    db.read::<Str>(key)?.map(|string| HyperLogLog::of(string).ok_or(NOT_A_SKETCH)).transpose()
}

fn write<'a>(db: &'a mut Keyspace, key: &[u8]) -> CmdResult<&'a mut HyperLogLog> {
    let string =
        db.write::<Str>(key)?.ok_or(CmdError::Text("ERR The specified key does not exist"));
    HyperLogLog::of_mut(string?).ok_or(NOT_A_SKETCH)
}

/// Also says whether the sketch is new.
#[inline]
fn write_or_create<'a>(db: &'a mut Keyspace, key: &[u8]) -> CmdResult<(&'a mut HyperLogLog, bool)> {
    let mut place = db.locate(key, Intent::Write)?;
    let is_new = !place.exists();
    if is_new {
        place.put(HyperLogLog::entry(key));
    }
    Ok((place.into_value()?.and_then(HyperLogLog::of_mut).ok_or(NOT_A_SKETCH)?, is_new))
}

fn pfadd(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (key, limit) = (args.at(1), ctx.config.hll_sparse_max_bytes);
    let (sketch, is_new) = write_or_create(ctx.db, key)?;
    let mut changes = usize::from(is_new);
    let add =
        |element| sketch.add(element, limit).map(|is_raised| changes += usize::from(is_raised));
    let added = args.slice(2..).try_for_each(add);
    // Elements added before a corrupt run was found stay, so they must reach the journal.
    if changes > 0 {
        sketch.forget_count();
        match added {
            Ok(()) => ctx.db.changed_by(changes, key, Event::String("pfadd")),
            Err(_) => ctx.db.changed_by(0, key, Event::Unannounced),
        }
    }
    added?;
    ctx.reply.flag(changes > 0);
    Ok(Outcome::Done)
}

/// Merges the sketches at `keys` into `registers`, and says whether any of them is dense.
fn merge(db: &mut Keyspace, keys: Args, registers: &mut Registers) -> CmdResult<bool> {
    let mut any_dense = false;
    for key in keys {
        if let Some(sketch) = read(db, key)? {
            any_dense |= sketch.is_dense();
            sketch.merge_into(registers)?;
        }
    }
    Ok(any_dense)
}

fn pfcount(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let key = args.at(1);
    let count = if args.len() > 2 {
        count_union(ctx.db, args.slice(1..))?
    } else if let Some(count) = read(ctx.db, key)?.map_or(Some(0), HyperLogLog::cached_count) {
        count
    } else {
        let count = write(ctx.db, key)?.refresh_count()?;
        ctx.db.changed(key, Event::Unannounced);
        count
    };
    ctx.reply.integer(count);
    Ok(Outcome::Done)
}

/// Apart, so that a cached count does not pay for the registers' stack.
#[inline(never)]
fn count_union(db: &mut Keyspace, keys: Args) -> CmdResult<i64> {
    let mut registers = Registers::default();
    merge(db, keys, &mut registers)?;
    Ok(registers.count())
}

fn pfmerge(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let mut registers = Registers::default();
    let any_dense = merge(ctx.db, args.slice(1..), &mut registers)?;
    let (sketch, _) = write_or_create(ctx.db, args.at(1))?;
    if any_dense {
        sketch.set_dense(&registers);
    } else {
        sketch.raise_to(&registers, ctx.config.hll_sparse_max_bytes)?;
    }
    sketch.forget_count();
    ctx.db.changed(args.at(1), Event::String("pfadd"));
    ctx.ok()
}

fn pfdebug(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let [subcommand, key] = args.fixed();
    if subcommand.eq_ignore_ascii_case(b"SIMD") {
        return switch_vectors(ctx, key);
    }
    let sketch = write(ctx.db, key)?;
    let was_dense = sketch.is_dense();
    match &*keyword(subcommand) {
        b"ENCODING" => ctx.reply.status(if was_dense { "dense" } else { "sparse" }),
        b"DECODE" => {
            let runs = sketch.describe_runs();
            ctx.reply.bulk(runs.ok_or(CmdError::Text("ERR HLL encoding is not sparse"))?);
        }
        b"TODENSE" => {
            sketch.make_dense()?;
            ctx.reply.flag(!was_dense);
        }
        b"GETREG" => {
            sketch.make_dense()?;
            let Registers(ranks) = &sketch.registers()?;
            ctx.reply.array(ranks.len());
            ranks.iter().for_each(|&rank| ctx.reply.count(rank.into()));
        }
        _ => {
            return Err(CmdError::joined(&[b"ERR Unknown PFDEBUG subcommand '", subcommand, b"'"]));
        }
    }
    if sketch.is_dense() != was_dense {
        ctx.db.changed(key, Event::Unannounced);
    }
    Ok(Outcome::Done)
}

fn switch_vectors(ctx: &mut Ctx, setting: &[u8]) -> CmdResult<Outcome> {
    let allowed = match &*keyword(setting) {
        b"ON" => true,
        b"OFF" => false,
        _ => return Err(CmdError::Text("ERR Argument must be ON or OFF")),
    };
    bits::allow_wide_vectors(allowed);
    ctx.reply.status(if allowed { "enabled" } else { "disabled" });
    Ok(Outcome::Done)
}

fn pfselftest(ctx: &mut Ctx, _: Args) -> CmdResult<Outcome> {
    self_test(&mut ctx.db.rng(), ctx.config.hll_sparse_max_bytes)
        .map_err(|fault| CmdError::formatted(format!("ERR TESTFAILED {fault}")))?;
    ctx.ok()
}
