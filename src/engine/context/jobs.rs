//! Jobs: work that takes long or waits for a disk or a peer, and so runs beside the cores.
//!
//! A job is a future. In the server it has a thread to itself and may block it; the simulator polls
//! it between the moves of cores. It reaches the keyspace only by an [`ExclusiveTask`], which takes
//! its place in the serial order like any command.

use std::any::Any;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use atomic_waker::AtomicWaker;
use futures_channel::oneshot;

use super::ServerState;
use super::all_shards::{AllShards, Answer};
use super::server::ServerCtx;
use super::visits::SurveyTask;
use crate::base::sync::{Mutex, Ordering, fence, lock};
use crate::base::{Millis, ShardId, ShardSet};
use crate::engine::basis::Basis;
use crate::engine::error::CmdResult;
use crate::engine::host::Host;
use crate::engine::keyspace::Subjects;
use crate::engine::session::JobResult;

/// Runs alone in its round.
pub enum ExclusiveTask {
    Meeting(AllShardsTask),
    Survey(Subjects, SurveyTask),
    EachShard(ShardTask),
}

/// Every shard runs it in its own step.
pub type ShardTask = Box<dyn Fn(&mut ServerCtx) + Send + Sync>;

pub type AllShardsTask = Box<dyn FnOnce(&mut AllShards) + Send>;

/// The core that plans exclusive tasks.
pub const EXCLUSIVE_CORE: ShardId = ShardId(0);

/// What a job can reach.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub server: &'a ServerState,
    pub host: &'a dyn Host,
}

impl<'a> Job<'a> {
    #[inline]
    pub fn service<T: Any>(self) -> &'a T {
        self.server.service()
    }

    pub fn start(self, name: &'static str, work: impl AsyncFnOnce(Job) + Send + 'static) {
        let server = self.server.this.upgrade().expect("a server outlives what borrows it");
        self.host.spawn(
            name,
            Box::new(|host| Box::pin(async move { work(Job { server: &server, host }).await })),
        );
    }

    pub fn basis(self) -> Arc<Basis> {
        self.server.basis.current()
    }

    /// The task is queued at once, whether or not its answer is awaited.
    pub fn ask<T: Send + 'static>(
        self,
        task: impl FnOnce(&mut AllShards) -> T + Send + 'static,
    ) -> Answer<T> {
        let (sender, receiver) = oneshot::channel();
        self.post(ExclusiveTask::Meeting(Box::new(move |ctx| _ = sender.send(task(ctx)))));
        Answer(receiver)
    }

    /// As [`Self::ask`], for a task that each shard runs apart. The results are in no order.
    pub fn ask_each_shard<T: Send + 'static>(
        self,
        task: impl Fn(&mut ServerCtx) -> T + Send + Sync + 'static,
    ) -> Answer<Vec<T>> {
        let ((sender, receiver), count) = (oneshot::channel(), self.server.routers.len());
        let gathered = Mutex::new((Vec::new(), Some(sender)));
        self.post(ExclusiveTask::EachShard(Box::new(move |ctx| {
            let result = task(ctx);
            let (results, sender) = &mut *lock(&gathered);
            results.push(result);
            if let Some(sender) = sender.take_if(|_| results.len() == count) {
                _ = sender.send(std::mem::take(results));
            }
        })));
        Answer(receiver)
    }

    /// Has `task` read the figures of every shard, without a meeting.
    pub fn survey(self, subjects: Subjects, task: SurveyTask) {
        self.post(ExclusiveTask::Survey(subjects, task));
    }

    fn post(self, task: ExclusiveTask) {
        self.server.exclusive.post([task]);
        self.host.wake(EXCLUSIVE_CORE);
    }

    /// Waits until `check` gives something or `patience` runs out. It looks whenever `news` wakes it.
    pub async fn until<T>(
        self,
        news: &AtomicWaker,
        patience: Millis,
        mut check: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let deadline = self.host.mono_millis() + patience;
        poll_fn(|context| {
            news.register(context.waker());
            match check() {
                None if self.host.mono_millis() < deadline => {
                    self.host.set_alarm(deadline);
                    Poll::Pending
                }
                outcome => Poll::Ready(outcome),
            }
        })
        .await
    }

    pub async fn rest(self, time: Millis) {
        self.until::<()>(&AtomicWaker::new(), time, || None).await;
    }

    pub fn wake_cores(self, cores: ShardSet) {
        cores.iter().for_each(|core| self.host.wake(core));
    }

    pub fn wake_all_cores(self) {
        ShardId::all(self.server.routers.len()).for_each(|core| self.host.wake(core));
    }

    /// Something that a connection may be waiting for has happened.
    pub fn announce_progress(self) {
        self.server.progress.fetch_add(1, Ordering::Relaxed);
        // A router counts a connection as waiting, fences, and then looks at what it waits for.
        fence(Ordering::SeqCst);
        let routers = ShardId::all(self.server.routers.len()).zip(&self.server.routers);
        self.wake_cores(routers.filter(|(_, it)| it.awaiting.get() > 0).map(|it| it.0).collect());
    }

    pub fn conclude(self, result: &JobResult, outcome: CmdResult) {
        _ = result.set(outcome);
        self.announce_progress();
    }
}
