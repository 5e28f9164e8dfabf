//! What a row of the table says about a directive.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::{Config, DIRECTIVES, Feature, Syntax, ValueError};

static DEFAULTS: LazyLock<Config> = LazyLock::new(Config::default);

/// One row of [`DIRECTIVES`].
pub struct Directive {
    pub name: &'static str,
    /// An older name that works everywhere the current one does.
    pub alias: Option<&'static str>,
    /// Valkey's name for it, which `CONFIG GET` shows only when asked for exactly.
    pub valkey_name: Option<&'static str>,
    pub syntax: Syntax,
    pub status: Status,
    pub change: Change,
    /// Whether `CONFIG GET` shows it only when asked for by its exact name.
    pub(super) hidden: bool,
    /// Whether a line may have no value, as a template makes it from an empty list.
    pub(super) may_be_bare: bool,
    storage: Storage,
}

/// Where a directive's value is kept.
#[derive(Clone, Copy)]
pub(super) enum Storage {
    /// In a typed field, which is read and written as canonical text.
    Field(fn(&Config) -> Vec<u8>, fn(&mut Config, &[u8]) -> Option<()>),
    /// In `Config::stored`, unless it has this default.
    Stored(&'static str),
}

/// What slotwise does with a directive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// The directive works, as this summary says.
    Built(&'static str),
    /// It tunes something that slotwise does not have. Using it is logged.
    Ignored,
    /// It asks for something that slotwise does not do. A warning says what happens instead.
    Unmet(&'static str),
    /// It has no effect until this feature is in use, so storing it is enough.
    Awaits(Feature),
    /// Going on without this feature would put data or access at risk, so only its default passes.
    Refused(Feature),
}

/// When a directive can be given a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// At any time.
    Live,
    /// At any time, by the connections that `enable-protected-configs` allows.
    Protected,
    /// At start-up. `CONFIG SET` accepts the current value, as tools that restore settings need.
    Restart,
    /// At start-up. `CONFIG SET` refuses it whatever the value, as Redis does.
    Immutable,
    /// At start-up. `CONFIG` does not know it, and `CONFIG REWRITE` leaves its lines alone.
    FileOnly,
}

/// Something that the log should say about settings that were accepted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Notice {
    level: log::Level,
    pub(super) text: String,
}

impl Notice {
    pub fn log(&self) {
        log::log!(self.level, "{}", self.text);
    }

    /// The notices for `directives`, which were just given values.
    pub(super) fn about(directives: &[&Directive], config: &Config) -> Vec<Self> {
        let ignored = directives.iter().filter(|directive| directive.status == Status::Ignored);
        let names = Vec::from_iter(ignored.map(|directive| directive.name)).join(", ");
        let text = format!("Accepted, but without effect in slotwise: {names}");
        let warnings = directives.iter().filter(|row| !row.is_default(config)).filter_map(|row| {
            let Status::Unmet(outcome) = row.status else { return None };
            let text = format!("{} has no effect in slotwise: {outcome}", row.name);
            Some(Self { level: log::Level::Warn, text })
        });
        warnings
            .chain((!names.is_empty()).then_some(Self { level: log::Level::Info, text }))
            .collect()
    }
}

pub(super) const fn row(
    name: &'static str,
    syntax: Syntax,
    storage: Storage,
    status: Status,
) -> Directive {
    Directive {
        name,
        alias: None,
        valkey_name: None,
        syntax,
        status,
        change: Change::Live,
        hidden: false,
        may_be_bare: false,
        storage,
    }
}

impl Directive {
    pub(super) const fn alias(self, alias: &'static str) -> Self {
        Self { alias: Some(alias), ..self }
    }

    pub(super) const fn in_valkey(self, name: &'static str) -> Self {
        Self { valkey_name: Some(name), ..self }
    }

    pub(super) const fn may_be_bare(self) -> Self {
        Self { may_be_bare: true, ..self }
    }

    pub(super) const fn change(self, change: Change) -> Self {
        Self { change, ..self }
    }

    pub(super) const fn hidden(self) -> Self {
        Self { hidden: true, ..self }
    }

    /// The directive with this name or alias, in any letter case, and the table's spelling of it.
    pub(super) fn find(name: &[u8]) -> Option<(&'static str, &'static Self)> {
        // Not hashed, since the process's seed is set only after its configuration is read.
        static BY_NAME: LazyLock<BTreeMap<&[u8], (&str, &Directive)>> =
            LazyLock::new(|| Directive::by_name().map(|it| (it.0.as_bytes(), it)).collect());
        BY_NAME.get(&*name.to_ascii_lowercase()).copied()
    }

    /// Every directive, once under each of its names.
    pub(super) fn by_name() -> impl Iterator<Item = (&'static str, &'static Self)> {
        DIRECTIVES.iter().flat_map(|row| {
            [Some(row.name), row.alias, row.valkey_name]
                .into_iter()
                .flatten()
                .map(move |name| (name, row))
        })
    }

    /// The value, as `CONFIG GET` shows it.
    pub(super) fn get(&self, config: &Config) -> Vec<u8> {
        match self.storage {
            Storage::Field(show, _) => show(config),
            Storage::Stored(default) => {
                config.stored.get(self.name).cloned().unwrap_or(default.into())
            }
        }
    }

    pub(super) fn set(
        &self,
        config: &mut Config,
        words: &[Vec<u8>],
        earlier: &[u8],
    ) -> Result<(), ValueError> {
        let value = self.syntax.parse(words, earlier)?;
        match self.storage {
            Storage::Field(_, assign) => {
                assign(config, &value).ok_or(ValueError::Rule("argument is out of range"))?
            }
            Storage::Stored(default) if value == default.as_bytes() => {
                _ = config.stored.remove(self.name)
            }
            Storage::Stored(_) => _ = config.stored.insert(self.name, value),
        }
        Ok(())
    }

    pub(super) fn is_default(&self, config: &Config) -> bool {
        self.get(config) == self.get(&DEFAULTS)
    }

    /// The default value, as it would be written in a file.
    pub fn default_text(&self) -> String {
        self.syntax.spell(&self.get(&DEFAULTS)).join(" ")
    }

    /// The feature that slotwise would need in order to honour this directive's value, if going
    /// on without it is not safe.
    pub(super) fn lacks(&self, config: &Config) -> Option<Feature> {
        let Status::Refused(feature) = self.status else { return None };
        (!self.is_default(config)).then_some(feature)
    }
}
