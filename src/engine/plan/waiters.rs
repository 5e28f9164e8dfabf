//! Planning with [links](crate::engine::links): the commands that may block, and the writes that may
//! serve them.

use smallvec::SmallVec;

use super::planner::{Planner, Share};
use crate::base::{ShardSet, hash};
use crate::engine::context::{Demand, Route, Row};
use crate::engine::links::Terms;
use crate::protocol::resp::{Args, Frame};
use crate::protocol::spec::{Flag, Group, Traits};

/// A link remembers a request of up to this many bytes.
const SHORT_REQUEST: usize = 256;

impl Planner<'_> {
    /// As [`Self::demand_of`], with the shards of the waiters that the command may serve.
    #[inline]
    pub(super) fn demand_with_waiters(&self, share: &Share, row: &Row, args: Args) -> Demand {
        if let Some(key) = row.plain_key.filter(|_| row.may_wake).map(|at| args.at(at.into())) {
            let linked = self.outlook.has_links.then(|| self.server.shards_linked_to(key));
            let (own, linked) = (ShardSet::of(self.map.shard_of(key)), linked.unwrap_or_default());
            return Demand { is_whole: !linked.is_empty(), ..Demand::sure(own | linked) };
        }
        let mut demand = self.demand_of(share, row, args);
        if self.outlook.has_links {
            let linked = match &share.session.transaction {
                Some(queued) if row.is(Traits::RUNS_TRANSACTION) && !demand.shards.is_empty() => {
                    let (queue, table) = (queued.lock(), self.server.commands);
                    let each = queue
                        .commands()
                        .iter()
                        .map(|it| self.linked_shards(table.row(it.row.into()), queue.args(it)));
                    each.fold(ShardSet::default(), |all, more| all | more)
                }
                _ => self.linked_shards(row, args),
            };
            demand.shards |= linked;
            demand.is_whole = !linked.is_empty();
            demand.is_trial &= demand.shards.len() < self.map.count();
        }
        demand
    }

    #[inline]
    pub(super) fn is_linked(&self, row: &Row, args: Args) -> bool {
        self.outlook.has_links && !self.linked_shards(row, args).is_empty()
    }

    fn linked_shards(&self, row: &Row, args: Args) -> ShardSet {
        match row.route {
            Route::EachShard(_) if row.flags.has(Flag::Write) => self.map.all(),
            _ => self.server.linked_shards(row, args),
        }
    }

    /// Whether a command that has been admitted must wait for its link to be in force.
    #[inline]
    pub(super) fn awaits_link(
        &self,
        share: &mut Share,
        (row, frame, end): (&Row, Frame, usize),
        demand: Demand,
    ) -> bool {
        if !row.flags.has(Flag::Blocking) || self.map.count() == 1 {
            return false;
        }
        let args = self.round.words.args(frame, &share.client.input.bytes);
        let shards =
            if demand.is_whole { row.shards_of_keys(args, self.map) } else { demand.shards };
        let Some(terms) = Self::terms_of(row, args, shards) else { return false };
        let link = match &mut *share.link {
            Some(link) if link.terms == terms => link,
            other => other
                .insert(self.server.links.add(terms, share.session.caller.recipient.core).into()),
        };
        let request = &share.client.input.bytes[share.client.end..end];
        let is_in_force = link.is_in_force();
        link.request.clear();
        if is_in_force && request.len() <= SHORT_REQUEST && !row.may_wake {
            link.request.extend_from_slice(request);
        }
        !is_in_force
    }

    /// `None` if the command cannot block, or any write to one of its keys can serve it.
    fn terms_of(row: &Row, args: Args, shards: ShardSet) -> Option<Terms> {
        // Of blocking commands, only a move can add to memory.
        let is_move = row.flags.has(Flag::DenyOom);
        let may_block = || {
            row.group != Group::Stream
                || args.into_iter().any(|it| it.eq_ignore_ascii_case(b"BLOCK"))
        };
        if !(shards.len() > 1 || is_move) || !may_block() {
            return None;
        }
        let mut keys = SmallVec::new();
        row.find_keys(args, |at, _| keys.push(hash::of(args.at(at)))).ok()?;
        let destination = is_move.then(|| keys.pop()).flatten().filter(|it| !keys.contains(it));
        Some(Terms { keys, destination, shards })
    }
}

impl Share<'_> {
    /// Present if its next request, which goes up to `end`, is one whose link is in force already.
    #[inline]
    pub(super) fn demand_of_repeat(&self, end: usize) -> Option<Demand> {
        let link = self.link.as_ref()?;
        let is_repeat = link.request == self.client.input.bytes[self.client.end..end];
        is_repeat.then(|| Demand::sure(link.terms.shards))
    }
}
