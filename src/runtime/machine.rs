//! The operating system, as commands and cores see it.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::{Arc, LazyLock, mpsc};
use std::time::{Duration, SystemTime};
use std::{env, fs, process, thread};

use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::sys::time::{TimeVal, TimeValLike};
use nix::sys::{sysinfo, utsname};
use nix::time::ClockId;
use nix::unistd::Pid;
use socket2::Socket;

use super::disk::{Files, sync_directory};
use super::dry_disk::DryDisk;
use super::error::{StartError, cannot};
use super::listeners::{ListenError, Listener, Listeners, Opened};
use super::loads::{Loads, Token};
use super::{descriptors, dial, jobs, supervisor, tls};
use crate::base::disk::Disk;
use crate::base::sync::{AtomicBool, Mutex, Ordering, lock};
use crate::base::{Clock, Endpoint, Inbox, Millis, MonoMillis, ShardId};
use crate::control::Config;
use crate::control::config::{ApplyError, HugePages, ValueError};
use crate::engine::host::{Dialling, Host, PeerSocket, Process, Uplink, Work};
use crate::engine::router::Carried;
use crate::storage::heap;

const PAGE: usize = 4096;
/// Reading a container's limit takes longer than all the rest of `INFO`.
const LIMIT_KEPT: Millis = Millis(1000);
/// Redis reads its resident size every 100 ms, whether or not anyone asks.
const MEMORY_KEPT: Millis = Millis(10);

/// A figure that is slow to read, and when to read it again.
#[derive(Default)]
struct Kept<T>(Mutex<(MonoMillis, T)>);

impl<T: Copy> Kept<T> {
    fn get(&self, now: MonoMillis, lifetime: Millis, read: impl FnOnce() -> T) -> T {
        let (stale_at, figure) = &mut *lock(&self.0);
        if now >= *stale_at {
            (*stale_at, *figure) = (now + lifetime, read());
        }
        *figure
    }
}

/// A socket for a core to take over.
pub(super) enum Handoff {
    Listener(Arc<Listener>),
    /// A client's, which is already registered under that token.
    Connection(Token, Socket, Option<Box<tls::Session>>, Carried),
    /// The connection to this server's primary.
    Uplink(Socket, Option<Box<tls::Session>>, Uplink),
}

pub(super) struct Machine {
    started: u64,
    process_id: u32,
    /// The CPU's cycle counter, where that is steady.
    cycles: quanta::Clock,
    backend: &'static str,
    pub files: Files,
    /// Stands in for `files` in a rehearsal.
    dry_disk: Option<DryDisk>,
    pub loads: Arc<Loads>,
    huge_pages: HugePages,
    /// The container's.
    memory_limit: Kept<Option<usize>>,
    /// What is resident of the process, and what the system has.
    memory: Kept<(usize, usize)>,
    stopping: AtomicBool,
    listeners: Mutex<Listeners>,
    tls: Mutex<Option<Arc<tls::Context>>>,
    /// Listeners that cores are not accepting on yet.
    pending_listeners: Mutex<Opened>,
    jobs: mpsc::Sender<jobs::NamedWork>,
    /// One of each for every core.
    doorbells: Box<[EventFd]>,
    handoffs: Box<[Inbox<Handoff>]>,
}

impl Machine {
    /// Starts listening. Connections wait until [`Self::start_accepting`].
    pub(super) fn new(
        config: &Config,
        backend: &'static str,
        huge_pages: HugePages,
        jobs: mpsc::Sender<jobs::NamedWork>,
    ) -> Result<Self, StartError> {
        let machine = Self::closed(config, backend, huge_pages, jobs)?;
        *lock(&machine.tls) = tls::Context::of(config)?;
        *lock(&machine.pending_listeners) = lock(&machine.listeners).open(config)?;
        Ok(machine)
    }

    pub(super) fn for_rehearsal(
        config: &Config,
        jobs: mpsc::Sender<jobs::NamedWork>,
    ) -> Result<Self, StartError> {
        let dry_disk = Some(DryDisk::default());
        Ok(Self { dry_disk, ..Self::closed(config, "epoll", HugePages::Off, jobs)? })
    }

    fn closed(
        config: &Config,
        backend: &'static str,
        huge_pages: HugePages,
        jobs: mpsc::Sender<jobs::NamedWork>,
    ) -> Result<Self, StartError> {
        let cores = 0..config.shards.unwrap_or(1);
        let doorbell = |_| EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let doorbells = cores.clone().map(doorbell).collect::<Result<_, _>>();
        Ok(Self {
            started: uptime_nanos(),
            process_id: process::id(),
            cycles: quanta::Clock::new(),
            backend,
            files: Files::default(),
            dry_disk: None,
            loads: Arc::new(Loads::new(cores.len())),
            huge_pages,
            memory_limit: Kept::default(),
            memory: Kept::default(),
            stopping: AtomicBool::new(false),
            listeners: Mutex::default(),
            tls: Mutex::default(),
            pending_listeners: Mutex::default(),
            jobs,
            doorbells: doorbells.map_err(cannot("make an eventfd"))?,
            handoffs: cores.map(|_| Inbox::default()).collect(),
        })
    }

    pub(super) fn start_accepting(&self) {
        self.distribute(std::mem::take(&mut lock(&self.pending_listeners)));
    }

    pub(super) fn cores(&self) -> usize {
        self.doorbells.len()
    }

    /// The eventfd that wakes `core`. Each write is a new edge, so it is never read.
    pub(super) fn doorbell(&self, core: ShardId) -> BorrowedFd<'_> {
        self.doorbells[core.index()].as_fd()
    }

    pub(super) fn hand_off(&self, core: ShardId, handoff: Handoff) {
        if self.handoffs[core.index()].post_first(handoff) {
            self.wake_core(core);
        }
    }

    #[inline]
    pub(super) fn handoffs(&self, core: ShardId) -> Vec<Handoff> {
        self.handoffs[core.index()].take()
    }

    /// The cluster bus's listeners, if they have changed since the last call.
    pub(super) fn new_bus_listeners(&self) -> Option<Vec<Arc<Listener>>> {
        lock(&self.listeners).take_new_bus()
    }

    /// The TLS context for a new connection.
    pub(super) fn tls(&self) -> io::Result<Arc<tls::Context>> {
        lock(&self.tls).clone().ok_or_else(|| io::Error::other("TLS has just been turned off"))
    }

    pub(super) fn addresses(&self) -> String {
        lock(&self.listeners).describe()
    }

    #[inline]
    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    pub(super) fn stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        lock(&self.listeners).close();
        ShardId::all(self.cores()).for_each(|core| self.wake_core(core));
    }

    fn wake_core(&self, core: ShardId) {
        self.doorbells[core.index()].write(1).expect("an eventfd counts to 2^64");
    }

    fn distribute(&self, opened: Opened) {
        for (core, listener) in opened {
            self.hand_off(core, Handoff::Listener(listener));
        }
    }

    fn listen_as(&self, config: &Config) -> Result<(), ListenError> {
        lock(&self.listeners).open_tcp(config, 1).map(|opened| self.distribute(opened))
    }

    fn change(&self, old: &Config, new: &mut Config) -> Result<(), ApplyError> {
        if new.maxclients > old.maxclients {
            let allowed = descriptors::allowed_clients(new);
            if new.maxclients > allowed {
                let reason = ValueError::TooManyClients(allowed);
                return Err(ApplyError { directive: "maxclients", reason });
            }
        }
        let mut next_tls = lock(&self.tls).clone();
        if (&new.tls, new.uses_tls()) != (&old.tls, old.uses_tls()) {
            next_tls = tls::Context::of(new).map_err(|error| {
                log::warn!("{error}");
                let reason = "Unable to update TLS configuration. Check server logs.";
                ApplyError::new(error.directive, reason)
            })?;
        }
        if new.dir != old.dir {
            let entered = env::set_current_dir(&new.dir).and_then(|()| env::current_dir());
            let describe =
                |error: io::Error| nix::Error::from_raw(error.raw_os_error().unwrap_or(0)).desc();
            new.dir = entered.map_err(|error| ApplyError::new("dir", describe(error)))?;
        }
        // A connection to a new TLS port waits here for its certificate.
        let mut current_tls = lock(&self.tls);
        let ports = |of: &Config| (of.port, of.tls_port, of.cluster_enabled && of.tls.cluster);
        if (ports(new), &new.bind) != (ports(old), &old.bind)
            && let Err(failure) = self.listen_as(new)
        {
            log::warn!("{failure}");
            _ = self.listen_as(old).inspect_err(|failure| log::error!("{failure}"));
            _ = env::set_current_dir(&old.dir);
            let name = if new.port == old.port { "tls-port" } else { "port" };
            return Err(match ports(new) == ports(old) {
                true => ApplyError::new("bind", "Failed to bind to specified addresses."),
                false => ApplyError::new(name, "Unable to listen on this port. Check server logs."),
            });
        }
        *current_tls = next_tls;
        log::set_max_level(new.loglevel.into());
        Ok(())
    }
}

impl Clock for Arc<Machine> {
    fn unix_micros(&self) -> i64 {
        let since = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        since.as_secs() as i64 * 1_000_000 + i64::from(since.subsec_micros())
    }

    fn unix_nanos(&self) -> i128 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos().cast_signed()
    }

    fn mono_nanos(&self) -> u64 {
        uptime_nanos() - self.started
    }

    #[inline]
    fn stopwatch(&self) -> u64 {
        self.cycles.delta_as_nanos(0, self.cycles.raw())
    }
}

fn cpu_times(who: UsageWho) -> (Duration, Duration) {
    let usage = getrusage(who);
    usage.map(|it| (duration(it.user_time()), duration(it.system_time()))).unwrap_or_default()
}

fn duration(time: TimeVal) -> Duration {
    Duration::from_micros(time.num_microseconds() as u64)
}

/// A core reads it several times a round, so it does without `Instant`'s checked arithmetic.
#[inline]
fn uptime_nanos() -> u64 {
    let time = ClockId::CLOCK_MONOTONIC.now().expect("Linux has a monotonic clock");
    (time.tv_sec() * 1_000_000_000 + time.tv_nsec()).cast_unsigned()
}

impl Host for Arc<Machine> {
    fn apply_config(&self, old: &Config, new: &mut Config) -> Result<(), ApplyError> {
        super::process::change(old, new, |new| self.change(old, new))
    }

    fn on_role_changed(&self, config: &Config) {
        super::process::take_role(config);
    }

    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        fs::read(path)
    }

    fn replace_file(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        // Through any symbolic link, so that the link stays one.
        let path = fs::canonicalize(path).unwrap_or(path.into());
        let directory = path.parent().unwrap_or(Path::new("/"));
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        if let Ok(old) = fs::metadata(&path) {
            file.as_file().set_permissions(old.permissions())?;
        }
        file.write_all(contents)?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        sync_directory(directory)
    }

    fn process(&self) -> Process {
        let (resident_bytes, system_bytes) =
            self.memory.get(self.mono_millis(), MEMORY_KEPT, || {
                let statm = fs::read_to_string("/proc/self/statm").unwrap_or_default();
                let pages = statm.split(' ').nth(1).and_then(|pages| pages.parse().ok());
                let system_bytes =
                    sysinfo::sysinfo().map_or(0, |system| system.ram_total() as usize);
                (pages.unwrap_or(0) * PAGE + heap::reserved_bytes(), system_bytes)
            });
        static OS: LazyLock<Option<String>> = LazyLock::new(|| {
            let os = utsname::uname().ok()?;
            let parts = [os.sysname(), os.release(), os.machine()];
            Some(parts.map(|part| part.to_string_lossy()).join(" "))
        });
        static EXECUTABLE: LazyLock<String> =
            LazyLock::new(|| env::current_exe().unwrap_or_default().display().to_string());
        Process {
            id: self.process_id,
            os: OS.as_deref().unwrap_or_default(),
            executable: &EXECUTABLE,
            io_backend: self.backend,
            supervisor: supervisor::current().name(),
            resident_bytes,
            huge_pages: self.huge_pages,
            huge_page_bytes: super::pages::huge_bytes(),
            system_bytes,
        }
    }

    fn container_memory_limit(&self) -> Option<usize> {
        self.memory_limit.get(self.mono_millis(), LIMIT_KEPT, super::cgroup::memory_limit)
    }

    fn thread_times(&self) -> (Duration, Duration) {
        cpu_times(UsageWho::RUSAGE_THREAD)
    }

    fn process_times(&self) -> (Duration, Duration) {
        cpu_times(UsageWho::RUSAGE_SELF)
    }

    fn disk(&self) -> &dyn Disk {
        self.dry_disk.as_ref().map_or(&self.files as &dyn Disk, |dry| dry)
    }

    fn dial(
        &self,
        to: &Endpoint,
        purpose: Dialling,
        config: &Config,
    ) -> io::Result<Box<dyn PeerSocket>> {
        Ok(Box::new(dial::dial(to, purpose, config, Arc::clone(self))?))
    }

    fn spawn(&self, name: &'static str, work: Work) {
        self.jobs.send((name, work)).expect("the dispatcher lasts as long as the process");
    }

    fn set_alarm(&self, time: MonoMillis) {
        jobs::set_alarm(Duration::from_millis((time - self.mono_millis()).0));
    }

    fn wake(&self, core: ShardId) {
        self.wake_core(core);
    }

    fn abort(&self, failure: &str) {
        log::error!("{failure}");
        _ = writeln!(io::stderr(), "slotwise: {}", failure.replace(['\r', '\n'], " "));
        lock(&self.listeners).close();
        self.files.unfinished.remove_all();
        process::exit(1);
    }

    fn pause(&self, duration: Duration) {
        thread::sleep(duration);
    }

    fn shut_down(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        // The main thread waits for this signal, and does the rest.
        _ = kill(Pid::this(), Signal::SIGTERM);
    }
}
