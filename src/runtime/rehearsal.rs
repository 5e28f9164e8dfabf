//! Goes through start-up without serving a client, dialling a peer or changing a file.
//!
//! Each step runs the code that start-up runs, so it fails where that would, in the same words.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::assembly::{assemble, start_cores};
use super::cpus::{Placement, Unpinned};
use super::dry_disk::{is_mounted_alone, may_replace};
use super::epoll::Epoll;
use super::error::{StartError, cannot};
use super::listeners::{ListenError, Listeners};
use super::machine::Machine;
use super::predecessor::Predecessor;
use super::sizing::Capacity;
use super::{cluster, jobs, pages, sentinel, tls};
use crate::base::hash;
use crate::commands;
use crate::control::Config;
use crate::control::acl::Users;
use crate::control::config::HugePages;
use crate::engine::context::{Job, Names};
use crate::sentinel::{SaveError, Saved};
use crate::services::cluster::membership::Cluster;
use crate::services::persistence;
use crate::storage::heap;

/// A load fills a few megabytes in this time.
const WATCH_PERIOD: Duration = Duration::from_millis(1);

/// What a step is about, and what it found or why start-up would stop there.
pub type Step = (&'static str, Result<String, StartError>);

/// The working directory must be `dir`, and `shards` must be set.
pub fn of_server(config: &Config) -> Vec<Step> {
    let old = Predecessor::find(config).unwrap_or_default();
    let mut steps = of_network(config, &old);
    let node = config.cluster_enabled.then(|| cluster::rehearse(config, &old)).transpose();
    let names = Names::new(commands::table(), &config.rename_command).map_err(StartError::from);
    match (node, names) {
        (Ok(node), Ok(_)) => steps.push(("data", load(config, node))),
        (node, names) => {
            steps.extend(node.err().map(|error| ("cluster", Err(error))));
            steps.extend(names.err().map(|error| ("commands", Err(error))));
        }
    }
    if !config.save.is_empty() {
        let path = config.rdb_path();
        let outcome = may_replace(&path).map(|()| format!("go to {}", path.display()));
        steps.push(("snapshots", outcome.map_err(|error| StartError::Snapshots(path, error))));
    }
    steps
}

pub fn of_sentinel(config: &Config, saved: &Saved) -> Vec<Step> {
    let old = Predecessor::find(config).unwrap_or_default();
    let mut steps = of_network(&Config { cluster_enabled: false, ..config.clone() }, &old);
    let scripts = sentinel::check_scripts(saved);
    steps.push(("scripts", scripts.map(|()| format!("{} are set", saved.scripts().count()))));
    let save = |path: &Path| match may_replace(path) {
        Ok(()) => Ok(format!("goes to {}", path.display())),
        Err(_) if is_mounted_alone(path) => Err(StartError::SentinelMount(path.into())),
        Err(error) => Err(SaveError(path.into(), error).into()),
    };
    steps.extend(config.file.as_deref().map(|path| ("state", save(path))));
    steps
}

fn of_network(config: &Config, old: &Predecessor) -> Vec<Step> {
    let tls = tls::Context::of(config).map_err(StartError::from);
    let tls = tls.map(|context| context.map_or("not used", |_| "its files are usable").into());
    vec![("TLS", tls), ("listeners", listen(config, old))]
}

/// All ports are held together, since two of them may be the same.
fn listen(config: &Config, old: &Predecessor) -> Result<String, StartError> {
    let listeners = Listeners::rehearse(config, old)?;
    let for_metrics =
        Config { port: config.metrics_port, bind: config.bind.clone(), ..Config::default() };
    match Listeners::rehearse(&for_metrics, old) {
        Ok(_) | Err(ListenError::Nowhere) => {}
        Err(error) => return Err(StartError::Metrics(std::io::Error::other(error))),
    }
    if old.id != 0 {
        return Ok(format!("can be had once process {}, which serves this dir, stops", old.id));
    }
    let tcp = Some(listeners.describe()).filter(|addresses| !addresses.is_empty());
    let unix = config.unixsocket.iter().map(|path| path.display().to_string());
    Ok(format!("can have {}", Vec::from_iter(tcp.into_iter().chain(unix)).join(", ")))
}

/// The threads of a load that is given up go on, so the process must then end soon.
fn load(config: &Config, node: Option<Cluster>) -> Result<String, StartError> {
    let mut rng = fastrand::Rng::new();
    hash::seed(std::array::from_fn(|_| rng.u64(..)));
    let shards = config.shards.map_or(1, usize::from);
    // Reserved pages may be meant for a server that is running.
    pages::open_heaps(&Config { huge_pages: HugePages::Off, ..config.clone() }, shards);
    let (jobs, dispatched) = mpsc::channel();
    let room = Capacity::current().room_for_data(config);
    let machine = Arc::new(Machine::for_rehearsal(config, jobs)?);
    let server = assemble(config, Users::default(), node.as_ref(), &mut rng)?;
    jobs::start_dispatcher(dispatched, Arc::clone(&machine)).map_err(cannot("start a thread"))?;
    let anywhere = Placement {
        shards,
        cpus: Vec::new(),
        are_listed: false,
        unpinned: Some(Unpinned::ByChoice),
    };
    let cores = start_cores::<Epoll>(&anywhere, false, &server, &machine);
    cores.map_err(|error| StartError::Core { backend: "epoll", error })?;

    let (report, outcome) = mpsc::channel();
    let job = Job { server: &server.state, host: &machine };
    job.start("aof-writer", async |job| persistence::keep_aof_written(job).await);
    job.start("start-up", async move |job| {
        let loaded = persistence::restore_data(job).await;
        let keys = job.ask(|ctx| ctx.key_count()).await;
        _ = report.send(loaded.map(|()| keys));
    });
    let keys = loop {
        match outcome.recv_timeout(WATCH_PERIOD) {
            Ok(keys) => break keys?,
            // The kernel would soon end this process, or a server beside it.
            Err(_) if heap::used_bytes() > room => return Err(StartError::NoRoom(room >> 20)),
            Err(_) => {}
        }
    };
    Ok(format!("loads, with {keys} keys in {} MiB", heap::used_bytes() >> 20))
}
