//! Visits: work that has one place in the order of every shard, and makes none wait for another.
//!
//! - A *change* of the listeners is made by the first shard to reach it. Every earlier change has been
//!   made by then, since that shard has passed them. The others adopt the result as they pass.
//! - A *survey* is the reverse. Each shard adds its figures, and the last one acts on them.

use std::sync::{Arc, OnceLock};

use super::planner::{Planner, Share};
use super::{Attachment, Part, Source};
use crate::base::ShardId;
use crate::base::UnixMillis;
use crate::base::fault::{Fault, injected};
use crate::base::sync::{Mutex, lock};
use crate::engine::context::{Merge, Row, ShardTask, SurveyTask, Visit};
use crate::engine::keyspace::{Listeners, Recipient, Shard, ShardReport, Subjects, Survey};

/// Those of one round.
#[derive(Default)]
pub struct Visits {
    /// Each with what would be attached to its command if that ran whole.
    pub commands: Vec<(Progress, Attachment)>,
    /// Connections that could get pushes, and have closed. They leave before the round's commands.
    pub departures: Vec<Recipient>,
    pub after_departures: Change,
    /// A job's, which is taken out when it runs.
    pub survey: Option<Box<(Gathering, Mutex<Option<SurveyTask>>)>>,
    pub for_each_shard: Option<ShardTask>,
}

pub enum Progress {
    Change(Change),
    Survey(Gathering),
}

/// The listeners after a change, once it has been made.
pub type Change = OnceLock<Arc<Listeners>>;

pub struct Gathering {
    pub subjects: Subjects,
    reports: Mutex<Vec<ShardReport>>,
}

impl Gathering {
    fn new(subjects: Subjects) -> Self {
        Self { subjects, reports: Mutex::default() }
    }

    /// Gives the survey to the last of `count` shards.
    pub fn add(&self, shard: &mut Shard, now: UnixMillis, count: usize) -> Option<Survey> {
        let report = shard.report(self.subjects, now);
        let mut reports = lock(&self.reports);
        reports.push(report);
        if reports.len() != count - usize::from(injected(Fault::SurveyEndsEarly)) {
            return None;
        }
        reports.sort_by_key(|report| report.id);
        Some(Survey(std::mem::take(&mut reports)))
    }
}

impl Visits {
    /// Whether there are any that no command has asked for.
    #[inline]
    pub fn has_tasks(&self) -> bool {
        !self.departures.is_empty() || self.survey.is_some() || self.for_each_shard.is_some()
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        if !self.commands.is_empty() || self.has_tasks() {
            *self = Self::default();
        }
    }
}

impl Planner<'_> {
    pub fn add_departure(&mut self, client: Recipient) {
        self.round.shards = self.map.all();
        self.round.visits.departures.push(client);
    }

    pub(super) fn add_survey(&mut self, subjects: Subjects, task: SurveyTask) {
        self.round.shards = self.map.all();
        self.round.visits.survey = Some(Box::new((Gathering::new(subjects), Some(task).into())));
    }

    pub(super) fn add_shard_task(&mut self, task: ShardTask) {
        self.round.shards = self.map.all();
        self.round.visits.for_each_shard = Some(task);
    }

    /// Gives every shard the whole command. Only the one that runs it has a reply.
    pub(super) fn add_visit(&mut self, share: &mut Share, visit: Visit, whole: Part) {
        let (round, count) = (&mut *self.round, self.map.count());
        let progress = match visit {
            Visit::Change => Progress::Change(Change::new()),
            Visit::Survey(subjects) => {
                let args = round.words.args(whole.frame, &share.client.input.bytes);
                Progress::Survey(Gathering::new(subjects(args)))
            }
        };
        let attachment = Attachment::Visit(round.visits.commands.len() as u16);
        round.visits.commands.push((progress, whole.attachment));
        ShardId::all(count)
            .for_each(|shard| round.steps[shard].parts.push(Part { attachment, ..whole }));
        round.split_shards.extend(ShardId::all(count));
        (round.shards, round.size) = (self.map.all(), round.size + count);
        self.start_run(share, Source::Split(Merge::First), count as u32);
    }
}

impl Share<'_> {
    /// Whether a command must wait for the next round, because steps run before tails.
    #[inline]
    pub(super) fn must_defer_visit(&self, row: &Row) -> bool {
        row.visit.is_some()
            && self.tail.is_some()
            && !self.queues(row)
            && !injected(Fault::VisitOvertakesTail)
    }
}
