//! `CONFIG`: arguments and replies. What the parameters are is up to `control::config`.

use std::io::ErrorKind;

use crate::commands::prelude::*;
use crate::control::config::{self, Notice, SetError};
use crate::services::{cluster, persistence, replication, telemetry};

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    Command::container("config", SUBCOMMANDS).doc("2.0.0", "", "Reads and changes the server's settings."),
];

#[rustfmt::skip]
const SUBCOMMANDS: &[Command] = &[
    Command::server("get", AtLeast(3), ADMIN, get)
        .doc("2.0.0", "parameter [parameter ...]", "Gives the parameters that match these glob patterns, with their values."),
    Command::all_shards("set", AtLeast(4), ADMIN, set)
        .alone().tips(ON_ALL_NODES).secrets(is_secret)
        .doc("2.0.0", "parameter value [parameter value ...]", "Changes all of these parameters, or none."),
    Command::all_shards("resetstat", Exactly(2), ADMIN, resetstat)
        .alone().tips(ON_ALL_NODES)
        .doc("2.0.0", "", "Sets the counters of INFO back to zero."),
    // Holding every shard keeps an older rewrite from landing on top of a newer one.
    Command::all_shards("rewrite", Exactly(2), ADMIN, rewrite)
        .alone().tips(ON_ALL_NODES)
        .doc("2.8.0", "", "Writes the current settings to the configuration file."),
    Command::help("5.0.0"),
];

fn is_secret(args: Args, index: usize) -> bool {
    const SECRET: &[&str] = &[
        "requirepass",
        "masterauth",
        "masteruser",
        "primaryauth",
        "primaryuser",
        "tls-key-file-pass",
        "tls-client-key-file-pass",
    ];
    index % 2 == 1 && is_one_of(args.at(index - 1), SECRET)
}

/// `CONFIG GET parameter [parameter ...]`
fn get(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let parameters = ctx.config.matching(args.slice(2..));
    ctx.reply.map(parameters.len());
    for (name, value) in parameters {
        ctx.reply.bulk(name);
        ctx.reply.bulk(value);
    }
    Ok(Outcome::Done)
}

/// `CONFIG SET parameter value [parameter value ...]`
fn set(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    if !args.len().is_multiple_of(2) {
        return Err(CmdError::Syntax);
    }
    let changes = args.slice(2..).groups().map(|[name, value]| (name, value));
    let steers_load = |(name, _): (&[u8], _)| is_one_of(name, &["dir", "repl-diskless-load"]);
    if ctx.basis.mode.is_loading && changes.clone().any(steers_load) {
        return Err(CmdError::LOADING);
    }
    let may_set_protected = ctx.caller.is_granted(ctx.config.enable_protected_configs);
    let (mut config, notices) = ctx.config.with(changes, may_set_protected)?;
    if config != *ctx.config {
        ctx.host.apply_config(ctx.config, &mut config).map_err(SetError::from)?;
        notices.iter().for_each(Notice::log);
        let toggles_aof = config.appendonly != ctx.config.appendonly;
        let drops_history = ctx.config.aof_disable_auto_gc && !config.aof_disable_auto_gc;
        ctx.change_control(|control| {
            if config.requirepass != control.config.requirepass {
                control.users.require_password(&config.requirepass);
            }
            control.config = config;
        });
        if drops_history {
            persistence::delete_aof_history(ctx.job());
        }
        if toggles_aof {
            persistence::follow_appendonly(ctx);
        }
        replication::follow_replication_settings(ctx);
        cluster::follow_cluster_settings(ctx);
    }
    ctx.ok()
}

/// `CONFIG RESETSTAT`
fn resetstat(ctx: &mut AllShards, _: Args) -> CmdResult<Outcome> {
    telemetry::reset_statistics(ctx);
    ctx.ok()
}

/// `CONFIG REWRITE`
fn rewrite(ctx: &mut AllShards, _: Args) -> CmdResult<Outcome> {
    rewrite_config(ctx, config::Defaults::LeftOut)
}

pub(super) fn rewrite_config(
    ctx: &mut AllShards,
    defaults: config::Defaults,
) -> CmdResult<Outcome> {
    let Some(file) = &ctx.config.file else {
        return Err(CmdError::Text("ERR The server is running without a config file"));
    };
    let old = match ctx.host.read_file(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        old => old,
    };
    let outcome = old.and_then(|old| {
        let new =
            super::acl::with_user_lines(&config::rewrite(&old, ctx.config, defaults), ctx.basis);
        ctx.host.replace_file(file, &new)
    });
    if let Err(error) = outcome {
        log::warn!("CONFIG REWRITE could not update {}: {error}", file.display());
        return Err(CmdError::formatted(format!("ERR Rewriting config file: {error}")));
    }
    log::info!("CONFIG REWRITE updated {}", file.display());
    ctx.ok()
}

impl From<SetError<'_>> for CmdError {
    fn from(error: SetError) -> Self {
        match error {
            SetError::Unknown { name } => {
                let lead = b"ERR Unknown option or number of arguments for CONFIG SET - '";
                Self::joined(&[lead, name, b"'"])
            }
            SetError::Failed { name, reason } => {
                let lead = b"ERR CONFIG SET failed (possibly related to argument '";
                Self::joined(&[lead, name, b"') - ", reason.to_string().as_bytes()])
            }
        }
    }
}
