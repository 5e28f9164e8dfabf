//! The planner's fast path.

use std::hint::{cold_path, select_unpredictable};

use super::planner::{Planner, Share};
use super::{Attachment, Certainty, Part, Round, Run, Source};
use crate::base::hash;
use crate::engine::keyspace::{KeyHint, Rank};
use crate::engine::links::Links;
use crate::engine::needs::Needs;
use crate::protocol::resp::Parsed;

impl Planner<'_> {
    /// The common case, in a loop of its own so that its state stays in registers: takes requests
    /// for as long as they are well-formed commands on one key. It gives the next request, if it has
    /// parsed that too. Without `HAS_CHECKS`, nothing is `lacking` and no key is linked.
    #[inline(never)]
    pub(super) fn add_plain_requests<const HAS_CHECKS: bool>(
        &mut self,
        share: &mut Share,
        byte_cap: usize,
        lacking: Needs,
    ) -> Option<Parsed> {
        let lacking = if HAS_CHECKS { lacking } else { Needs::default() };
        let links = (HAS_CHECKS && self.outlook.has_links).then_some(&*self.server.links);
        let names = self.names_for(share);
        let barred = lacking & (Needs::WRITING | Needs::DISK);
        let Round { basis, words, steps, runs, shards, callers, last_rank, size, .. } =
            &mut *self.round;
        let user =
            lacking.contains(Needs::PERMISSION).then(|| basis.users.get(share.session.caller.user));
        let (is_ordered, command_cap) = (share.is_ordered, share.command_cap);
        let Share { client, session, run, .. } = share;
        let topology = basis.topology.as_deref().filter(|_| lacking.contains(Needs::SLOT));
        if topology
            .is_some_and(|it| it.is_replica && (barred.is_empty() || !session.caller.reads_replica))
        {
            return None;
        }
        let served = topology.map(|topology| &topology.settled);
        let (input, map) = (client.input.bytes.as_slice(), self.map);
        let (caller, db) = ((callers.len() - 1) as u16, session.caller.db as u16);
        let (mut start, mut rank, mut last_row) = (client.end, *last_rank, client.last_row);
        let rank_cap = rank + command_cap.saturating_sub(client.commands) as u16;
        let mut declined = None;
        while rank < rank_cap
            && start <= byte_cap
            && let Some((frame, end)) = words.parse_common(input, start)
        {
            let args = words.args(frame, input);
            let plain = 'plain: {
                let Some(row) = args.get(0).and_then(|name| names.find(name)) else {
                    break 'plain None;
                };
                let Some(index) = row.plain_key.filter(|_| row.arity.allows(args.len())) else {
                    break 'plain None;
                };
                let is_linked = |links: &Links| links.may_have(hash::of(args.at(index.into())));
                if row.needs.intersects(barred)
                    || user.is_some_and(|user| !self.server.commands.permits(row, args, user))
                    || row.may_wake && links.is_some_and(is_linked)
                {
                    break 'plain None;
                }
                let key = KeyHint::new(args, Some(index.into()), db, map);
                served.is_none_or(|served| served.contains(key.slot)).then_some((row, key))
            };
            let Some((row, key)) = plain else {
                cold_path();
                declined = Some((frame, end));
                break;
            };
            let shard = key.shard;
            (start, rank, last_row) = (end, rank + 1, Some(row));
            steps[shard].parts.push(Part {
                row,
                frame,
                caller,
                rank: Rank { command: rank, part: 0 },
                key,
                attachment: Attachment::None,
                is_ordered,
                certainty: Certainty::Sure,
                split: None,
            });
            // With several shards, whether the run goes on is a coin toss, so nothing branches on it.
            let goes_on = (run.source == Source::Step(shard)) & !run.muted;
            let ended = runs.len() + usize::from(!goes_on & (run.count > 0));
            runs.push(*run);
            runs.truncate(ended);
            let count = 1 + select_unpredictable(goes_on, run.count, 0);
            *run = Run { source: Source::Step(shard), count, muted: false };
            shards.insert(shard);
        }
        let added = usize::from(rank - *last_rank);
        (client.end, client.last_row, *last_rank) = (start, last_row, rank);
        client.commands += added;
        client.ordered += if is_ordered { added } else { 0 };
        *size += added;
        self.round.plain_commands += if is_ordered { 0 } else { added };
        declined.map(|(frame, end)| Parsed::Request { frame, end })
    }
}
