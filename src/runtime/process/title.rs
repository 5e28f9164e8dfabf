//! What `ps` shows. The kernel reads it from the memory in which the arguments were passed.
#![expect(unsafe_code, reason = "it writes over the arguments and the environment")]

use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::{env, fs, ptr, slice};

use crate::base::sync::{Mutex, lock};
use crate::control::Config;
use crate::control::config::ProcessSettings;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::runtime) enum Mode {
    Server,
    Sentinel,
}

struct Area {
    /// The arguments, and then the environment, into which a long title runs on.
    bytes: &'static mut [u8],
    /// How much of `bytes` has held arguments or a title.
    used: usize,
}

static AREA: OnceLock<Option<Mutex<Area>>> = OnceLock::new();
/// The name that the program was started by, and what it runs as.
static PROGRAM: OnceLock<(Vec<u8>, Mode)> = OnceLock::new();

/// Shows `text` in place of the arguments. The first call must come before any other thread starts,
/// and makes `env::args` useless.
pub fn replace_arguments(text: &[u8]) {
    let Some(area) = AREA.get_or_init(|| claim().map(Mutex::new)) else { return };
    let Area { bytes, used } = &mut *lock(area);
    let len = text.len().min(bytes.len() - 1);
    *used = (*used).max(len + 1);
    bytes[..len].copy_from_slice(&text[..len]);
    bytes[len..*used].fill(0);
}

fn claim() -> Option<Area> {
    /// `arg_start` in proc_pid_stat(5), counted from the field after the name.
    const FIRST_BOUND: usize = 45;
    let status = fs::read("/proc/self/stat").ok()?;
    let fields = str::from_utf8(status.rsplit(|byte| *byte == b')').next()?).ok()?;
    let mut bounds = fields.split_whitespace().skip(FIRST_BOUND).map(str::parse::<usize>);
    let mut bound = || bounds.next()?.ok().filter(|address| *address > 0);
    let (start, end, environment_start, environment_end) = (bound()?, bound()?, bound()?, bound()?);
    // Under an emulator, the bounds may be those of another program.
    let arguments_len: usize = env::args_os().map(|argument| argument.len() + 1).sum();
    if end.checked_sub(start) != Some(arguments_len) || environment_start != end {
        return None;
    }
    for (name, _) in env::vars_os().filter(|(name, _)| !name.as_bytes().contains(&b'=')) {
        // SAFETY: there is no other thread. The C library keeps a copy of what is set.
        env::var_os(&name).inspect(|value| unsafe { env::set_var(&name, value) });
    }
    let len = environment_end.checked_sub(start)?;
    // SAFETY: it is the top of the main thread's stack, and this runs once. Whatever still points
    // into it reads a C string, and the last byte stays NUL.
    let bytes = unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(start), len) };
    Some(Area { bytes, used: arguments_len })
}

pub(super) fn start(config: &Config, mode: Mode) {
    PROGRAM.get_or_init(|| (env::args_os().next().unwrap_or_default().into_vec(), mode));
    if !is_valid(config) {
        log::warn!("proc-title-template is malformed or gives no text, so the default is used");
    }
}

/// As in Redis, the template must give some text besides the program's name.
pub(super) fn is_valid(config: &Config) -> bool {
    let mode = PROGRAM.get().map_or(Mode::Server, |(_, mode)| *mode);
    expand(&config.process.proc_title_template, b"", mode, config).is_some()
}

pub(super) fn apply(config: &Config) {
    let Some((name, mode)) = PROGRAM.get().filter(|_| config.process.set_proc_title) else {
        return;
    };
    let templates = [&config.process.proc_title_template[..], ProcessSettings::DEFAULT_TITLE];
    let title = templates.into_iter().find_map(|template| expand(template, name, *mode, config));
    replace_arguments(&title.unwrap_or_default());
}

/// `{name}` is a variable, and `{{` a brace. `None` if it is malformed or comes to nothing.
fn expand(mut template: &[u8], program: &[u8], mode: Mode, config: &Config) -> Option<Vec<u8>> {
    let mut title = Vec::new();
    while let [first, rest @ ..] = template {
        template = match (first, rest) {
            (b'{', [b'{', rest @ ..]) => {
                title.push(b'{');
                rest
            }
            (b'{', _) => {
                let end = memchr::memchr(b'}', rest)?;
                title.extend(match &rest[..end] {
                    b"title" => program.into(),
                    name => variable(name, mode, config)?,
                });
                &rest[end + 1..]
            }
            _ => {
                title.push(*first);
                rest
            }
        };
    }
    Some(title.trim_ascii().to_vec()).filter(|title| !title.is_empty())
}

fn variable(name: &[u8], mode: Mode, config: &Config) -> Option<Vec<u8>> {
    let path = |path: &Option<PathBuf>| path.clone().map(|path| path.into_os_string().into_vec());
    let socket = path(&config.unixsocket).unwrap_or_default();
    let (host, port) = (config.bind.first().map_or("*", |it| it), config.main_port());
    Some(match name {
        b"listen-addr" if port == 0 => [&b"unixsocket:"[..], &socket].concat(),
        b"listen-addr" => format!("{host}:{port}").into(),
        b"server-mode" if mode == Mode::Sentinel => "[sentinel]".into(),
        b"server-mode" if config.cluster_enabled => "[cluster]".into(),
        b"server-mode" => Vec::new(),
        b"config-file" => path(&config.file).unwrap_or("-".into()),
        b"port" => config.port.to_string().into(),
        b"tls-port" => config.tls_port.to_string().into(),
        b"unixsocket" => socket,
        _ => return None,
    })
}
