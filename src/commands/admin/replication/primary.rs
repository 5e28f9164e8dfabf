//! The commands that a replica sends.

use crate::commands::prelude::*;
use crate::engine::journal::Introduction;
use crate::engine::session::{ReplyMode, Role};
use crate::services::replication;
use crate::services::replication::{Failover, Link};

/// The longest `ip-address` that a replica may announce.
const ADDRESS_LIMIT: usize = 255;

/// `REPLCONF option value [option value ...]`
pub(super) fn replconf(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    if args.len().is_multiple_of(2) {
        return Err(CmdError::Syntax);
    }
    for [option, value] in args.slice(1..).groups() {
        match &*option.to_ascii_lowercase() {
            b"ack" => return acknowledge(ctx, args),
            b"getack" => {
                let session = ctx.session()?;
                session.owes_acknowledgement = session.caller.is_trusted;
                return Ok(Outcome::Done);
            }
            name => introduce(ctx.session()?.introduction.get_or_insert_default(), name, value)?,
        }
    }
    ctx.ok()
}

fn introduce(replica: &mut Introduction, option: &[u8], value: &[u8]) -> CmdResult {
    match option {
        b"listening-port" => replica.endpoint.port = parse_int(value)? as u16,
        b"ip-address" if value.len() > ADDRESS_LIMIT => {
            return Err(CmdError::formatted(format!(
                "ERR REPLCONF ip-address provided by replica instance is too long: {} bytes",
                value.len()
            )));
        }
        // It goes into a line of `INFO`, whose fields are parted by commas.
        b"ip-address" => replica.endpoint.host = value.escape_ascii().to_string().replace(',', "_"),
        b"capa" => {
            replica.takes_end_mark |= value.eq_ignore_ascii_case(b"eof");
            replica.takes_new_id |= value.eq_ignore_ascii_case(b"psync2");
        }
        b"rdb-only" => replica.wants_only_snapshot = parse_int(value)? != 0,
        b"rdb-filter-only" => {
            let mut kinds = value.split(|byte| *byte == b' ').filter(|kind| !kind.is_empty());
            if let Some(kind) = kinds.find(|kind| !kind.eq_ignore_ascii_case(b"functions")) {
                return Err(CmdError::joined(&[b"ERR Unsupported rdb-filter-only option: ", kind]));
            }
            replica.wants_only_functions = true;
        }
        // Offers of what this server does not do, or need not know.
        b"version" | b"rdb-no-compress" | b"rdb-no-checksum" => {}
        _ => return Err(CmdError::joined(&[b"ERR Unrecognized REPLCONF option: ", option])),
    }
    Ok(())
}

/// `REPLCONF ACK offset [FACK offset]`, which has no reply.
fn acknowledge(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let offset_at = |index| u64::try_from(integer::parse(args.get(index)?)?).ok();
    let durable = offset_at(4).filter(|_| args[3].eq_ignore_ascii_case(b"fack"));
    let (journal, now) = (&ctx.server.journal, ctx.host.mono_millis());
    {
        let history = &mut journal.lock().history;
        if let (Some(replica), Some(offset)) =
            (history.replica(ctx.caller.recipient.id), offset_at(2))
        {
            replica.on_acknowledged(offset, durable, now);
        }
        let max_lag = Millis::from_seconds(ctx.config.min_replicas_max_lag.into());
        journal.set_good_replicas(history.count_good(max_lag, now));
    }
    ctx.job().announce_progress();
    Ok(Outcome::Done)
}

/// `PSYNC replicationid offset [FAILOVER]`
pub(super) fn psync(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let [id, offset] = args.fixed();
    if ctx.session()?.role != Role::Client {
        return Ok(Outcome::Done);
    }
    if args.get(3).is_some_and(|word| word.eq_ignore_ascii_case(b"failover")) {
        if ctx.config.replicaof.is_none() {
            return Err(CmdError::Text("ERR PSYNC FAILOVER can't be sent to a master."));
        } else if !id.eq_ignore_ascii_case(ctx.server.journal.lock().history.id().as_bytes()) {
            return Err(CmdError::Text("ERR PSYNC FAILOVER replid must match my replid."));
        }
        log::info!("The primary has asked for a failover");
        replication::become_primary(ctx);
    }
    // It names the first byte that it wants, counting from 1.
    let has = u64::try_from(parse_int(offset)?).ok().and_then(|first| first.checked_sub(1));
    let claim = (id != b"?").then(|| (id.to_vec(), has.unwrap_or(u64::MAX)));
    admit(ctx, claim, false)
}

/// `SYNC`
pub(super) fn sync(ctx: &mut AllShards, _: Args) -> CmdResult<Outcome> {
    if ctx.session()?.role != Role::Client { Ok(Outcome::Done) } else { admit(ctx, None, true) }
}

fn admit(ctx: &mut AllShards, claim: Option<(Vec<u8>, u64)>, is_old: bool) -> CmdResult<Outcome> {
    if Failover::of(ctx.basis).is_some() {
        return Err(CmdError::Text("NOMASTERLINK Can't SYNC while failing over"));
    } else if ctx.config.replicaof.is_some() && !ctx.service::<Link>().is_up() {
        return Err(CmdError::Text("NOMASTERLINK Can't SYNC while not connected with my master"));
    } else if ctx.session()?.gets_pushes() {
        return Err(CmdError::Text("ERR SYNC and PSYNC are invalid with pending output"));
    }
    let address =
        ctx.server.clients.get(ctx.caller.recipient.id).map(|info| info.peer.host().to_owned());
    let session = ctx.session()?;
    let mut introduction =
        Introduction { is_old, ..*session.introduction.take().unwrap_or_default() };
    if introduction.wants_only_functions && !introduction.takes_end_mark {
        return Err(CmdError::Text("ERR Filtered replica requires EOF capability"));
    } else if introduction.endpoint.host.is_empty() {
        introduction.endpoint.host = address.unwrap_or_default();
    }
    (session.role, session.reply_mode) = (Role::Replica, ReplyMode::Off);

    replication::accept_replica(ctx, introduction, claim);
    Ok(Outcome::Done)
}
