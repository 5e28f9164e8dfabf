//! A server, as the port sees it.

use std::sync::{Arc, mpsc};

use super::subject::Subject;
use crate::engine::context::Job;
use crate::engine::core::Server;
use crate::runtime::machine::Machine;
use crate::services::telemetry::metrics::{self, Health, Page, Sample, Verdict};

pub(super) struct ServerSubject {
    server: Arc<Server>,
    machine: Arc<Machine>,
    health: Health,
}

impl ServerSubject {
    pub(super) fn new(server: Arc<Server>, machine: Arc<Machine>) -> Self {
        Self { server, machine, health: Health::default() }
    }

    fn job(&self) -> Job<'_> {
        Job { server: &self.server.state, host: &self.machine }
    }
}

impl Subject for ServerSubject {
    type Sample = Sample;

    fn examine(&mut self) -> Verdict {
        self.health.examine(Job { server: &self.server.state, host: &self.machine })
    }

    fn bind(&self) -> Vec<String> {
        self.job().basis().config.bind.clone()
    }

    fn write_state(&self, page: &mut Page) {
        metrics::write_state(self.job(), &self.health, page);
    }

    fn request(&self, reply: mpsc::Sender<Sample>) {
        Sample::request(self.job(), move |sample| _ = reply.send(sample));
    }

    fn text(sample: Sample) -> String {
        sample.text()
    }
}
