//! The promises of the protocol, checked against what sentinels send.

use std::collections::BTreeMap;

use super::network::Machine;
use crate::sentinel::local::Epoch;

#[derive(Default)]
pub struct Referee {
    votes: BTreeMap<(Machine, Epoch), String>,
    leaders: BTreeMap<Epoch, Machine>,
    primaries: BTreeMap<Epoch, String>,
    faults: Vec<String>,
}

/// What a sender's disk holds, and the epoch of its failover.
pub struct Sender {
    pub machine: Machine,
    pub id: String,
    pub saved_vote: Epoch,
    pub failover: Option<Epoch>,
    pub majority: usize,
}

impl Referee {
    pub fn observe(&mut self, sender: &Sender, message: &[String]) {
        match message.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            // A candidate asks for votes, having given itself its own.
            ["SENTINEL", _, _, _, epoch, leader] | ["0" | "1", leader, epoch] if leader != "*" => {
                self.on_vote(sender, epoch.parse().unwrap(), leader);
            }
            ["SLAVEOF", "NO", "ONE"] => self.on_promotion(sender),
            ["PUBLISH", _, hello] => {
                let fields: Vec<_> = hello.split(',').collect();
                let (primary, epoch) = (fields[5], fields[7].parse().unwrap());
                if self.primaries.entry(epoch).or_insert(primary.into()) != primary {
                    self.faults.push(format!("epoch {epoch} has two primaries"));
                }
            }
            _ => {}
        }
    }

    fn on_vote(&mut self, Sender { machine, saved_vote, .. }: &Sender, epoch: Epoch, leader: &str) {
        if *saved_vote < epoch {
            self.faults
                .push(format!("sentinel {machine} sent its vote in {epoch} before saving it"));
        }
        if self.votes.entry((*machine, epoch)).or_insert(leader.into()) != leader {
            self.faults.push(format!("sentinel {machine} voted twice in epoch {epoch}"));
        }
    }

    fn on_promotion(&mut self, sender: &Sender) {
        let Some(epoch) = sender.failover else { return };
        if *self.leaders.entry(epoch).or_insert(sender.machine) != sender.machine {
            self.faults.push(format!("epoch {epoch} has two leaders"));
        }
        let votes =
            self.votes.iter().filter(|((_, at), leader)| *at == epoch && **leader == sender.id);
        if votes.count() < sender.majority {
            self.faults
                .push(format!("sentinel {} leads {epoch} without a majority", sender.machine));
        }
    }

    pub fn leaders(&self) -> usize {
        self.leaders.len()
    }

    pub fn assert_no_fault(&self) {
        assert!(self.faults.is_empty(), "{}", self.faults[0]);
    }
}
