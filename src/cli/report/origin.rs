//! When, where and against what a run was measured.

use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::{Map, Value};

/// Another tool's file may lack any of these.
#[derive(Debug, Clone, Default)]
pub(in crate::cli) struct Origin {
    pub(in crate::cli) date: Option<DateTime<Utc>>,
    /// Where the tool ran.
    pub(in crate::cli) host: Option<String>,
    pub(in crate::cli) tool: Option<String>,
    pub(in crate::cli) server: Option<String>,
    pub(in crate::cli) server_version: Option<String>,
}

impl Origin {
    /// Now, on this host.
    pub(in crate::cli) fn here() -> Self {
        let names = nix::sys::utsname::uname().ok();
        Self {
            date: Some(Utc::now()),
            host: names.map(|names| names.nodename().to_string_lossy().into()),
            tool: Some(format!("slotwise {}", crate::cli::VERSION)),
            ..Self::default()
        }
    }

    pub(super) fn from_summary(summary: &Value) -> Self {
        let text = |name: &str| summary[name].as_str().map(String::from);
        Self {
            date: text("date").and_then(|date| date.parse().ok()),
            host: text("host"),
            tool: text("tool"),
            server: text("server"),
            server_version: text("server_version"),
        }
    }

    /// Its fields in `summary.json`.
    pub(in crate::cli) fn fields(&self) -> Map<String, Value> {
        let Self { date, host, tool, server, server_version } = self.clone();
        let date = date.map(|date| date.to_rfc3339_opts(SecondsFormat::Secs, true));
        let names = ["date", "host", "tool", "server", "server_version"];
        let values = [date, host, tool, server, server_version].map(Value::from);
        names.map(String::from).into_iter().zip(values).collect()
    }

    /// As in "on DATE, on HOST, by TOOL", with what is known.
    pub(super) fn circumstances(&self) -> String {
        let date = self.date.map(|date| date.format("%Y-%m-%d at %H:%M:%S UTC").to_string());
        let parts = [("by", &self.tool), ("on", &date), ("on the host", &self.host)];
        let known = parts.iter().filter_map(|(word, it)| Some(format!("{word} {}", it.as_ref()?)));
        Vec::from_iter(known).join(", ")
    }

    /// `None` if nothing is known.
    pub(in crate::cli) fn describe(&self) -> Option<String> {
        let circumstances = Some(self.circumstances()).filter(|text| !text.is_empty());
        let measured = circumstances.map(|text| format!("Measured {text}."));
        let version = self.server_version.as_deref().unwrap_or("version not recorded");
        let server = self.server.as_ref().map(|server| format!("Server: {server}, {version}."));
        measured.into_iter().chain(server).reduce(|first, second| first + " " + &second)
    }
}
