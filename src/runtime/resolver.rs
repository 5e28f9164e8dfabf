//! Looks up host names on other threads, so that a slow name server stalls no event loop.

use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use crate::base::threads;

type Answer = (String, Option<IpAddr>);

pub(super) struct Resolver {
    wake: Arc<dyn Fn() + Send + Sync>,
    sender: Sender<Answer>,
    answers: Receiver<Answer>,
}

impl Resolver {
    /// `wake` is called when there is an answer.
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> Self {
        let (sender, answers) = mpsc::channel();
        Self { wake: Arc::new(wake), sender, answers }
    }

    pub fn look_up(&self, host: String) {
        let (name, sender, wake) = (host.clone(), self.sender.clone(), Arc::clone(&self.wake));
        let lookup = move || {
            // The lowest, with IPv4 first, so that a rotating answer does not look like a move.
            let found = (&*name, 0).to_socket_addrs().into_iter().flatten().map(|it| it.ip()).min();
            _ = sender.send((name, found));
            wake();
        };
        let thread = threads::builder("resolver", threads::PLAIN_STACK_BYTES);
        if thread.and_then(|thread| thread.spawn(lookup)).is_err() {
            _ = self.sender.send((host, None));
        }
    }

    pub fn answers(&self) -> impl Iterator<Item = Answer> {
        self.answers.try_iter()
    }
}
