//! Keeps `maxclients` within the limit on open files.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::StartError;
use crate::control::Config;

/// Raises the limit as far as the process may, and lowers `maxclients` if that is not enough.
pub(super) fn fit_to_limit(config: &mut Config) -> Result<(), StartError> {
    let (wanted, allowed) = (config.maxclients, allowed_clients(config));
    let needed = needed_descriptors(config);
    if allowed == 0 {
        return Err(StartError::TooFewDescriptors(needed));
    } else if allowed < wanted {
        log::warn!(
            "The limit on open files lowers maxclients from {wanted} to {allowed}; raise it to \
             {needed} with ulimit -n"
        );
        config.maxclients = allowed;
    }
    Ok(())
}

pub(super) fn allowed_clients(config: &Config) -> u32 {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or_default();
    let limit = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard);
    limit.saturating_sub(reserved(config)).try_into().unwrap_or(u32::MAX)
}

pub fn needed_descriptors(config: &Config) -> u64 {
    u64::from(config.maxclients) + reserved(config)
}

/// Each core has a ring, a doorbell and a connection that it is turning away.
fn reserved(config: &Config) -> u64 {
    let ports = 1 + u64::from(config.tls_port != 0);
    let for_metrics = (super::metrics::MAX_CONNECTIONS + 1 + config.bind.len()) as u64;
    let shared = 24 + if config.metrics_port == 0 { 0 } else { for_metrics };
    shared + ports * config.bind.len() as u64 + 3 * u64::from(config.shards.unwrap_or(1))
}
