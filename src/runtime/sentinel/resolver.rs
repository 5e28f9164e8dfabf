//! Looks up host names on other threads, so that a slow name server cannot stall the sentinel.

use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use super::CORE;
use crate::base::threads;
use crate::engine::host::Host;
use crate::runtime::machine::Machine;
use crate::sentinel::Sentinel;

type Answer = (String, Option<IpAddr>);

pub(super) struct Resolver {
    machine: Arc<Machine>,
    sender: Sender<Answer>,
    answers: Receiver<Answer>,
}

impl Resolver {
    pub fn new(machine: Arc<Machine>) -> Self {
        let (sender, answers) = mpsc::channel();
        Self { machine, sender, answers }
    }

    pub fn look_up(&self, host: String) {
        let (name, sender, machine) =
            (host.clone(), self.sender.clone(), Arc::clone(&self.machine));
        let lookup = move || {
            // The lowest, with IPv4 first, so that a rotating answer does not look like a move.
            let found = (&*name, 0).to_socket_addrs().into_iter().flatten().map(|it| it.ip()).min();
            _ = sender.send((name, found));
            machine.wake(CORE);
        };
        let thread = threads::builder("resolver", threads::PLAIN_STACK_BYTES);
        if thread.and_then(|thread| thread.spawn(lookup)).is_err() {
            _ = self.sender.send((host, None));
        }
    }

    pub fn report(&self, sentinel: &mut Sentinel) {
        self.answers.try_iter().for_each(|(host, ip)| sentinel.on_resolved(&host, ip));
    }
}
