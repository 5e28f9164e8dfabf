//! `MIGRATE`.

use crate::base::Endpoint;
use crate::commands::prelude::*;
use crate::engine::basis::Transit;
use crate::protocol::spec::{Begin, Find, FlagSet, KeyFlag, Malformed};
use crate::services::cluster;
use crate::services::cluster::MigrateOptions;

const DEFAULT_TIMEOUT: Millis = Millis(1000);

const LONGEST_TIMEOUT: Millis = Millis(24 * 3600 * 1000);

const KEY: KeySpec = KeySpec::at(3, &[Rw, Access, Delete]);

const KEYS: KeySpec = KeySpec::new(
    Begin::Keyword { word: "KEYS", from: -2 },
    Find::Range { last: -1, step: 1, limit: 0 },
    &[Rw, Access, Delete, Incomplete],
);

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    Command::all_shards("migrate", AtLeast(6), &[Write], migrate)
        .keys(&[KEY, KEYS]).key_finder(find_keys).alone().carries_session()
        .categories(&[Category::Dangerous]).tips(VARIES).traits(Traits::MOVES_KEYS)
        .secrets(is_credential)
        .doc("2.6.0", "host port key destination-db timeout [COPY] [REPLACE] [AUTH password | AUTH2 username password] [KEYS key [key ...]]",
            "Moves keys to another server."),
];

/// The options, and the indexes of the keys.
fn parse_options(args: Args) -> CmdResult<(MigrateOptions, std::ops::Range<usize>)> {
    let (mut options, mut words) = (MigrateOptions::default(), args.slice(6..));
    while let Some(word) = words.next() {
        match (&*keyword(word), words.len()) {
            (b"COPY", _) => options.copies = true,
            (b"REPLACE", _) => options.replaces = true,
            (b"AUTH", 1..) => options.credentials = words.by_ref().take(1).map(Vec::from).collect(),
            (b"AUTH2", 2..) => {
                options.credentials = words.by_ref().take(2).map(Vec::from).collect()
            }
            (b"KEYS", count) if args.at(3).is_empty() => {
                return Ok((options, args.len() - count..args.len()));
            }
            (b"KEYS", _) => {
                return Err(CmdError::Text(
                    "ERR When using MIGRATE KEYS option, the key argument must be set to the empty string",
                ));
            }
            _ => return Err(CmdError::Syntax),
        }
    }
    Ok((options, 3..4))
}

fn find_keys(args: Args, found: &mut dyn FnMut(usize, FlagSet<KeyFlag>)) -> Result<(), Malformed> {
    parse_options(args).map_or(3..4, |(_, keys)| keys).for_each(|index| found(index, KEY.flags));
    Ok(())
}

fn is_credential(args: Args, index: usize) -> bool {
    index > 6 && is_one_of(args.at(index - 1), &["auth", "auth2"])
        || index > 7 && is_one_of(args.at(index - 2), &["auth2"])
}

fn migrate(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let (mut options, keys) = parse_options(args)?;
    let timeout = u64::try_from(parse_int(args.at(5))?).ok().filter(|millis| *millis > 0);
    options.timeout = timeout.map_or(DEFAULT_TIMEOUT, Millis).min(LONGEST_TIMEOUT);
    (options.db, options.is_asking) = (parse_int(args.at(4))?, ctx.config.cluster_enabled);
    let port = integer::parse(args.at(2)).and_then(|port| port.try_into().ok());
    options.target =
        Endpoint { host: String::from_utf8_lossy(args.at(1)).into(), port: port.unwrap_or(0) };

    let keys = Transit { db: ctx.caller.db, keys: args.slice(keys).map(Box::from).collect() };
    cluster::migrate(ctx, keys, options)
}
