//! `LOLWUT`: a maze of random slashes, then the version.

use crate::commands::prelude::*;
use crate::protocol::REDIS_VERSION;

const MAX_COLUMNS: i64 = 1000;
const MAX_ROWS: i64 = 200;

/// `LOLWUT [VERSION version] [columns [rows]]`. Every version gets the same kind of picture.
pub(super) fn lolwut(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let mut sizes = args.slice(1..);
    if args.len() > 2 && args[1].eq_ignore_ascii_case(b"VERSION") {
        parse_int(args.at(2))?;
        sizes = args.slice(3..);
    }
    let mut size = |usual, most| {
        sizes.next().and_then(|word| parse_int(word).ok()).unwrap_or(usual).clamp(1, most)
    };
    let (columns, rows) = (size(60, MAX_COLUMNS), size(10, MAX_ROWS));
    let mut rng = fastrand::Rng::with_seed(ctx.host.mono_nanos());
    let mut text = String::new();
    for _ in 0..rows {
        text.extend((0..columns).map(|_| if rng.bool() { '╱' } else { '╲' }));
        text.push('\n');
    }
    let version = env!("CARGO_PKG_VERSION");
    ctx.reply.verbatim(format!("{text}\nslotwise {version}. Redis ver. {REDIS_VERSION}\n"));
    Ok(Outcome::Done)
}
