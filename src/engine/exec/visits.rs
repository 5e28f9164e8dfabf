//! One shard's pass through a round's visits, which `plan::visits` describes.

use super::{Executor, Sender};
use crate::engine::keyspace::{Listeners, Survey};
use crate::engine::plan::{Change, Gathering, Part, Progress};
use crate::engine::prelude::*;

impl Executor<'_> {
    /// Runs the command with this index among the visits, if that falls to this shard.
    pub(super) fn visit<'a>(
        &'a self,
        ctx: &mut ServerCtx<'a>,
        (part, index): (&Part, u16),
        args: Args,
        sender: &Sender<'a>,
    ) -> Result<Outcome, Box<[u8]>> {
        let (progress, attachment) = &self.round.visits.commands[usize::from(index)];
        let (whole, mut outcome) = (Part { attachment: *attachment, ..*part }, Ok(Outcome::Done));
        let mut run = |ctx: &mut _| {
            outcome = self.call_attended(ctx, &whole, args, (sender, &mut Vec::new()))
        };
        match progress {
            Progress::Change(change) => pass_change(ctx, change, run),
            Progress::Survey(gathering) => {
                if let Some(survey) = self.pass_survey(ctx, gathering) {
                    ctx.gathered = Some(Box::new(survey));
                    run(ctx);
                    ctx.gathered = None;
                }
            }
        }
        ctx.restart_lap();
        outcome
    }

    /// The visits that no command has asked for.
    #[inline(never)]
    pub(super) fn visit_for_tasks(&self, ctx: &mut ServerCtx) {
        let visits = &self.round.visits;
        if !visits.departures.is_empty() {
            pass_change(ctx, &visits.after_departures, |ctx| {
                let mut listeners = Listeners::clone(&ctx.listeners());
                visits.departures.iter().for_each(|client| listeners.forget(*client));
                ctx.replace_listeners(listeners);
            });
        }
        if let Some(task) = &visits.for_each_shard {
            task(ctx);
            ctx.serve_waiters();
        }
        if let Some((gathering, task)) = visits.survey.as_deref()
            && let Some(survey) = self.pass_survey(ctx, gathering)
            && let Some(task) = lock(task).take()
        {
            task(ctx, survey);
        }
    }

    fn pass_survey(&self, ctx: &mut ServerCtx, gathering: &Gathering) -> Option<Survey> {
        gathering.add(ctx.db.shards()[0], self.now, self.round.steps.shard_count())
    }
}

/// A shard that comes while another is making the change waits for that alone.
fn pass_change<'a>(
    ctx: &mut ServerCtx<'a>,
    change: &Change,
    make: impl FnOnce(&mut ServerCtx<'a>),
) {
    let listeners = change.get_or_init(|| {
        ctx.is_first_visitor = true;
        make(ctx);
        ctx.is_first_visitor = false;
        ctx.listeners()
    });
    ctx.db.adopt_listeners(listeners);
}
