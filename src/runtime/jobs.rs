//! Gives each job a thread, or a share of a spare one when the system has no more to give.

use std::cell::Cell;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake};
use std::time::Duration;
use std::{io, thread};

use crate::base::threads;
use crate::engine::host::{Host, Work};
use crate::services::scripting::interpreter::STACK_BYTES;

pub(super) type NamedWork = (&'static str, Work);

thread_local! {
    static TIMEOUT: Cell<Duration> = const { Cell::new(Duration::MAX) };
}

/// Has the calling thread's job polled again within this time.
pub(super) fn set_alarm(delay: Duration) {
    TIMEOUT.set(TIMEOUT.get().min(delay));
}

/// An unpinned thread starts the threads of jobs. A core would pass its pinning on to them, and
/// would be held up meanwhile.
pub(super) fn start_dispatcher(
    jobs: mpsc::Receiver<NamedWork>,
    host: impl Host + Clone + Send + 'static,
) -> io::Result<()> {
    let start = move |name: &str| Runner::start(name, host.clone());
    // Without a spare thread a shutdown, which is a job too, could not start.
    let spare = start("spare")?;
    let dispatch = move || {
        for (name, work) in jobs {
            let own = start(name).inspect_err(|error| {
                log::warn!("The {name} job must share a thread, since none can be started: {error}")
            });
            own.as_ref().unwrap_or(&spare).run(work);
        }
    };
    threads::builder("jobs", threads::PLAIN_STACK_BYTES)?.spawn(dispatch).map(drop)
}

/// A thread that runs jobs side by side. After a drop, the thread ends with its last job.
struct Runner {
    jobs: Option<mpsc::Sender<Work>>,
    thread: thread::Thread,
}

impl Runner {
    fn start(name: &str, host: impl Host + Send + 'static) -> io::Result<Self> {
        let (jobs, arrivals) = mpsc::channel::<Work>();
        let run = move || {
            super::cpus::enter_job(thread::current().name().unwrap_or_default());
            let mut running = Vec::new();
            let waker = Arc::new(Unparker(thread::current())).into();
            let context = &mut Context::from_waker(&waker);
            loop {
                let is_open = loop {
                    match arrivals.try_recv() {
                        Ok(work) => running.push(work(&host)),
                        Err(cause) => break cause == mpsc::TryRecvError::Empty,
                    }
                };
                running.retain_mut(|future| future.as_mut().poll(context).is_pending());
                if !is_open && running.is_empty() {
                    return;
                }
                thread::park_timeout(TIMEOUT.replace(Duration::MAX));
            }
        };
        // The stack must do for Lua, since loading builds function libraries.
        let handle = threads::builder(name, STACK_BYTES)?.spawn(run)?;
        Ok(Self { jobs: Some(jobs), thread: handle.thread().clone() })
    }

    fn run(&self, work: Work) {
        _ = self.jobs.as_ref().map(|jobs| jobs.send(work));
        self.thread.unpark();
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.jobs = None;
        self.thread.unpark();
    }
}

struct Unparker(thread::Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
