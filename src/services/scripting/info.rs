//! The `Scripts` section of `INFO`: which scripts have needed shards that they did not declare, and why.

use super::state::Scripts;
use crate::control::{Cause, ShardUse};
use crate::engine::prelude::*;
use crate::protocol::Report;

pub fn report(ctx: &ServerCtx, out: &mut Report) {
    each_use(ctx, |name, shard_use| {
        let Some(report) = shard_use.report() else { return };
        let (cause, command) = match report.cause {
            Cause::UndeclaredKey(command) => ("undeclared-key", command),
            Cause::Command(command) => ("command", command),
            Cause::LibraryState => ("library-state", ""),
            Cause::JsonSetting => ("cjson-setting", ""),
            Cause::TooMuchToUndo => ("too-much-to-undo", ""),
            Cause::SlowInTransaction => ("slow-in-transaction", ""),
        };
        let starts_on = if report.is_wide { "all" } else { "declared" };
        let (all, retries) = (report.all_shard_runs, report.retries);
        out.field(
            name(),
            format_args!("all_shard_runs={all},retries={retries},starts_on={starts_on},cause={cause},command={command}"),
        );
    });
}

pub fn reset_statistics(ctx: &ServerCtx) {
    lock(&ctx.service::<Scripts>().cache).evicted = 0;
    each_use(ctx, |_, shard_use| shard_use.reset_statistics());
}

/// A digest and a function's name have only letters, digits and underscores.
fn each_use(ctx: &ServerCtx, mut show: impl FnMut(&dyn Fn() -> String, &ShardUse)) {
    for script in lock(&ctx.service::<Scripts>().cache).iter() {
        show(&|| format!("script_{}", script.digest.escape_ascii()), &script.shard_use);
    }
    for function in ctx.basis.libraries.all().into_iter().flat_map(|library| &library.functions) {
        show(&|| format!("function_{}", function.name.escape_ascii()), &function.shard_use);
    }
}
