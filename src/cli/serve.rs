//! From a server's arguments to its settings and users, and then to serving.

use std::{env, path, process};

use super::arguments::Arguments;
use super::{Failure, VERSION, logger, sources};
use crate::commands;
use crate::control::Config;
use crate::control::acl::{Dialect, Users};
use crate::control::config::{Line, Loader, Notice};
use crate::sentinel::{self, Saved};

/// What to run, with what its files say besides the settings.
pub(super) enum Start {
    Server(Users),
    Sentinel(Saved),
}

pub(super) fn serve(arguments: &Arguments) -> Result<(), Failure> {
    let (mut config, notices, lines) = load(arguments)?;
    enter_dir(&mut config)?;
    logger::install(&config, arguments.asks_for_sentinel())?;
    let start = Start::read(arguments, &lines, &config)?;
    crate::runtime::supervisor::attach(&config)?;

    match &config.file {
        Some(file) => log::info!("slotwise {VERSION} is starting with {}", file.display()),
        None => log::info!("slotwise {VERSION} is starting without a configuration file"),
    }
    notices.iter().for_each(Notice::log);
    let logs_to_file = config.logfile.is_some();
    let outcome = match start {
        Start::Sentinel(saved) => crate::runtime::sentinel::serve(config, saved)
            .map(|status| process::exit(status.into())),
        Start::Server(users) => crate::runtime::serve(config, users),
    };
    outcome.map_err(|error| {
        if logs_to_file {
            log::error!("{error}");
        }
        error.into()
    })
}

pub(super) fn enter_dir(config: &mut Config) -> Result<(), Failure> {
    let entered = env::set_current_dir(&config.dir).and_then(|()| env::current_dir());
    config.dir = entered.map_err(|error| {
        format!("cannot enter {}: {error}; create it or set another dir", config.dir.display())
    })?;
    Ok(())
}

impl Start {
    /// A relative `aclfile` starts from the working directory.
    pub fn read(arguments: &Arguments, lines: &[Line], config: &Config) -> Result<Self, Failure> {
        let acl_file = config.aclfile.as_deref().map(sources::file).transpose()?;
        if arguments.asks_for_sentinel() {
            return Ok(Self::Sentinel(Saved::read(lines, acl_file.as_ref(), config)?));
        }
        let dialect = Dialect::new(&commands::table().catalog, config);
        Ok(Self::Server(Users::at_start(lines, acl_file.as_ref(), &config.requirepass, dialect)?))
    }
}

/// Reads the file, then standard input, then the flags. Also gives the `user` and `sentinel` lines.
pub(super) fn load(arguments: &Arguments) -> Result<(Config, Vec<Notice>, Vec<Line>), Failure> {
    let mut loader = Loader::new(|dir, pattern| Ok(sources::included(dir, pattern)?));
    if arguments.asks_for_sentinel() {
        if arguments.file.is_none() {
            let advice = "a sentinel keeps its state in a file; write slotwise FILE --sentinel";
            return Err(advice.into());
        }
        loader.set_aside(sentinel::DIRECTIVES);
        for preset in sentinel::PRESETS {
            loader.directive(&preset.map(Vec::from), "the defaults".into())?;
        }
    }
    if let Some((line, variable)) = super::arguments::inherited_default() {
        loader.directive(&line, variable.into())?;
    }
    if let Some(file) = &arguments.file {
        loader.file(&sources::file(file)?)?;
    }
    if arguments.reads_stdin {
        loader.file(&sources::stdin()?)?;
    }
    for flag in &arguments.flags {
        loader.directive(flag, "command line".into())?;
    }
    let lines = loader.take_aside();
    let (config, notices) = loader.finish()?;
    let file = arguments.file.as_ref().map(path::absolute).transpose()?;
    Ok((Config { file, ..config }, notices, lines))
}
