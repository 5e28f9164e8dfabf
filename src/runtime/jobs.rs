//! Gives each job a thread.

use std::cell::Cell;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake};
use std::time::Duration;
use std::{io, thread};

use super::machine::Machine;
use crate::command::{Job, Work};
use crate::node::Server;
use crate::script::STACK_BYTES;

const RETRY_DELAY: Duration = Duration::from_millis(500);

pub(super) type Order = (&'static str, Work);

thread_local! {
    static PATIENCE: Cell<Duration> = const { Cell::new(Duration::MAX) };
}

/// Has the calling thread's job polled again within this time.
pub(super) fn set_alarm(delay: Duration) {
    PATIENCE.set(PATIENCE.get().min(delay));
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
            receiver.into_iter().for_each(|work| block_on(work(job)));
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

pub(super) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let (mut future, waker) = (pin!(future), Arc::new(Unparker(thread::current())).into());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => thread::park_timeout(PATIENCE.replace(Duration::MAX)),
        }
    }
}
