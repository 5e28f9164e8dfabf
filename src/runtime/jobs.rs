//! Gives each job a thread.

use std::cell::Cell;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake};
use std::time::Duration;
use std::{io, thread};

use super::machine::Machine;
use crate::base::{Clock, MonoMillis};
use crate::command::{Job, Work};
use crate::node::Server;
use crate::script::STACK_BYTES;

const RETRY_DELAY: Duration = Duration::from_millis(500);
const NEVER: MonoMillis = MonoMillis(u64::MAX);

pub(super) type Order = (&'static str, Work);

thread_local! {
    static ALARM: Cell<MonoMillis> = const { Cell::new(NEVER) };
}

pub(super) fn set_alarm(time: MonoMillis) {
    ALARM.set(ALARM.get().min(time));
}

/// Threads are made by one that is not pinned, since they inherit its CPUs, and making one would
/// hold up a core.
pub(super) fn start_dispatcher(
    orders: mpsc::Receiver<Order>,
    server: Arc<Server>,
    machine: Arc<Machine>,
) -> io::Result<()> {
    let start = move |name: &str| {
        let (server, machine) = (Arc::clone(&server), Arc::clone(&machine));
        let (sender, receiver) = mpsc::channel::<Work>();
        let run = move || {
            let job = Job { server: &server.state, host: &machine };
            receiver.into_iter().for_each(|work| block_on(work(job), &machine));
        };
        // Loading builds function libraries.
        thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(run).map(|_| sender)
    };
    let dispatch = move || {
        for (name, work) in orders {
            let thread = loop {
                match start(name) {
                    Ok(thread) => break thread,
                    Err(error) => log::warn!("Cannot start the {name} thread yet: {error}"),
                }
                thread::sleep(RETRY_DELAY);
            };
            _ = thread.send(work);
        }
    };
    thread::Builder::new().name("jobs".into()).spawn(dispatch).map(drop)
}

struct Unparker(thread::Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn block_on(future: impl Future<Output = ()>, clock: &dyn Clock) {
    let (mut future, waker) = (pin!(future), Arc::new(Unparker(thread::current())).into());
    while future.as_mut().poll(&mut Context::from_waker(&waker)) == Poll::Pending {
        thread::park_timeout(Duration::from_millis((ALARM.replace(NEVER) - clock.mono_millis()).0));
    }
}
