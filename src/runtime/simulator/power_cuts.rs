//! Cuts the power between any two things that a server does to its disk, and starts it again.
//!
//! One client's writes are the history. Whatever a restart finds must be a state in it, and no older
//! than the policy allows.

use crate::services::persistence::Persistence;
use fastrand::Rng;

use super::disk::SimulatedDisk;
use super::instance::Instance;
use super::solo::{Solo, State};
use super::workload::encode;
use crate::base::UnixMillis;
use crate::control::Config;
use crate::control::config::AppendFsync;

const NOW: UnixMillis = UnixMillis(1_000_000);
const KEYS: usize = 12;

/// Each is one entry of the journal, with a reply of one line.
const WRITES: &[&str] = &[
    "SET K V",
    "SET K V",
    "APPEND K V",
    "APPEND K V",
    "MSET K V K V K V",
    "DEL K K",
    "COPY K K REPLACE",
    "MOVE K 1",
    "PEXPIREAT K 9V999999999",
    "PERSIST K",
    "SWAPDB 0 1",
];

pub(super) fn random_write(rng: &mut Rng) -> String {
    let template = if rng.u8(..40) == 0 { "FLUSHDB" } else { WRITES[rng.usize(..WRITES.len())] };
    let fill = |word: &str| match word {
        "K" => format!("k{}", rng.usize(..KEYS)),
        _ if word.starts_with(['V', '9']) => word.replace('V', &rng.u16(..).to_string()),
        _ => word.into(),
    };
    template.split(' ').map(fill).collect::<Vec<String>>().join(" ")
}

struct Trial {
    rng: Rng,
    config: Config,
    instance: Instance,
    model: Solo,
    /// Each state since the last restart, and the oldest that a restart may find.
    states: Vec<State>,
    durable: usize,
}

impl Trial {
    fn new(seed: u64, adjust: impl FnOnce(&mut Config)) -> Self {
        let (mut rng, mut config) = (Rng::with_seed(seed), Config::default());
        (config.save, config.aof_use_rdb_preamble) = (Vec::new(), rng.bool());
        config.rdb_key_save_delay = rng.i32(0..2000);
        adjust(&mut config);
        let instance = Instance::start(config.clone(), SimulatedDisk::default(), NOW, rng.fork());
        instance.machine.disk.take_moments();
        let model = Solo::new(1);
        Self { rng, config, instance, model, states: vec![State::new()], durable: 0 }
    }

    /// Whether the write was taken.
    fn write(&mut self) -> bool {
        let command = random_write(&mut self.rng);
        let reply = self.instance.call(&command);
        let is_taken = !reply.starts_with("-MISCONF");
        if is_taken {
            self.model.call(0, &encode(&command));
            self.states.push(self.model.state());
        }
        self.cut_power();
        is_taken
    }

    /// Restarts a copy of the server from each moment since the last call.
    fn cut_power(&mut self) {
        for disk in self.instance.machine.disk.take_moments() {
            let disk = disk.after_power_cut(&mut self.rng);
            let restarted = Instance::start(self.config.clone(), disk, NOW, self.rng.fork());
            assert_eq!(restarted.machine.failure.take(), None);
            let found = self.states.iter().rposition(|state| *state == restarted.state());
            assert!(found >= Some(self.durable), "found {found:?}, not {} or later", self.durable);
        }
    }

    fn confirm_durable(&mut self) {
        self.cut_power();
        self.durable = self.states.len() - 1;
        self.cut_power();
    }

    fn wait_for_jobs(&mut self) {
        self.instance.run_until(|it| !it.server.state.service::<Persistence>().is_running());
        self.cut_power();
    }
}

pub(super) fn appending(seed: u64) {
    let mut trial = Trial::new(seed, |config| {
        config.appendonly = true;
        config.appendfsync =
            if seed.is_multiple_of(2) { AppendFsync::Always } else { AppendFsync::EverySec };
    });
    for _ in 0..20 {
        trial.write();
        if trial.config.appendfsync == AppendFsync::Always {
            trial.durable = trial.states.len() - 1;
        }
        if trial.rng.u8(..8) == 0 {
            trial.instance.call("BGREWRITEAOF");
        }
    }
    trial.instance.call("SHUTDOWN");
    trial.confirm_durable();
}

pub(super) fn saving(seed: u64) {
    let mut trial = Trial::new(seed, |_| {});
    for _ in 0..3 {
        (0..8).for_each(|_| _ = trial.write());
        assert_eq!(trial.instance.call("BGSAVE"), "+Background saving started");
        let cut = trial.states.len() - 1;
        (0..6).for_each(|_| _ = trial.write());
        trial.wait_for_jobs();
        let disk = trial.instance.machine.disk.after_power_cut(&mut trial.rng);
        let restarted = Instance::start(trial.config.clone(), disk, NOW, trial.rng.fork());
        assert!(restarted.state() == trial.states[cut], "the snapshot is not of its moment");
        trial.durable = cut;
    }
}

/// The disk fills up or fails its syncs for a while, in or out of a rewrite.
pub(super) fn failing(seed: u64) {
    let mut trial = Trial::new(seed, |config| config.appendonly = true);
    let disk = trial.instance.machine.disk.clone();
    let set_fault =
        if seed.is_multiple_of(2) { SimulatedDisk::set_full } else { SimulatedDisk::fail_syncs };
    (0..5).for_each(|_| _ = trial.write());
    if trial.rng.bool() {
        trial.instance.call("BGREWRITEAOF");
    }
    set_fault(&disk, true);
    while trial.write() {
        trial.instance.machine.pass(300);
    }
    set_fault(&disk, false);
    while !trial.write() {
        trial.instance.machine.pass(3000);
    }
    assert_eq!(trial.instance.call("SHUTDOWN"), "");
    trial.confirm_durable();
}

#[test]
fn behind_a_stuck_disk_only_what_reflects_a_new_write_waits() {
    for seed in 0..8 {
        let Trial { mut instance, .. } = Trial::new(seed, |config| config.appendonly = true);
        instance.call("MSET old 1 new 1");
        let [mut writer, readers @ ..] = [(); 5].map(|()| instance.connect());
        writer.send("INCR new");
        instance.move_only_cores();
        let commands = [
            "STRLEN old",
            "EVAL return~redis.call('STRLEN',ARGV[1]) 0 old",
            "STRLEN new",
            "DBSIZE",
        ];
        readers.iter().zip(commands).for_each(|(reader, command)| reader.send(command));
        instance.move_only_cores();
        let [mut of_old, mut of_script, mut of_new, mut of_all] = readers;
        assert_eq!(
            [of_old.next_line(), of_script.next_line()],
            [Some(":1".into()), Some(":1".into())]
        );
        for (client, reply) in [(&mut writer, ":2"), (&mut of_new, ":1"), (&mut of_all, ":2")] {
            assert_eq!(client.next_line(), None, "{reply} is ahead of the file");
        }
        instance.run_until(|_| of_new.next_line().is_some_and(|line| line == ":1"));
    }
}

/// Its messages wait for the file, so they would pile up if it could go on.
#[test]
fn behind_a_stuck_disk_a_publisher_waits() {
    let Trial { mut instance, .. } = Trial::new(0, |config| config.appendonly = true);
    instance.call("SET old 1");
    let [subscriber, writer, mut publisher] = [(); 3].map(|()| instance.connect());
    for (client, command) in
        [(&subscriber, "SUBSCRIBE news"), (&writer, "INCR new"), (&publisher, "PUBLISH news 1")]
    {
        client.send(command);
        instance.move_only_cores();
    }
    assert_eq!(publisher.next_line(), None);
    instance.run_until(|_| publisher.next_line().is_some_and(|line| line == ":1"));
}
