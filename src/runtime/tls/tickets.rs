//! Session resumption. A client keeps its own session, sealed, so the server holds nothing.

use std::sync::Arc;
use std::time::Instant;

use rustls::crypto::ring::Ticketer;
use rustls::server::ProducesTickets;

/// rustls's tickets, which have a fixed lifetime, with an earlier end sealed inside.
#[derive(Debug)]
pub(super) struct Tickets {
    sealer: Arc<dyn ProducesTickets>,
    epoch: Instant,
    seconds: u32,
}

impl Tickets {
    pub fn new(seconds: u32) -> Result<Self, rustls::Error> {
        let sealer = Ticketer::new()?;
        Ok(Self { seconds: seconds.min(sealer.lifetime()), sealer, epoch: Instant::now() })
    }
}

impl ProducesTickets for Tickets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        self.seconds
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        let end = self.epoch.elapsed().as_secs() + u64::from(self.seconds);
        self.sealer.encrypt(&[session, &end.to_be_bytes()].concat())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let contents = self.sealer.decrypt(ticket)?;
        let (session, end) = contents.split_last_chunk()?;
        (self.epoch.elapsed().as_secs() <= u64::from_be_bytes(*end)).then(|| session.into())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_ticket_opens_until_its_end() {
        let mut tickets = Tickets::new(300).unwrap();
        let ticket = tickets.encrypt(b"session").unwrap();
        assert_eq!(tickets.decrypt(&ticket).unwrap(), b"session");
        assert_eq!(Tickets::new(300).unwrap().decrypt(&ticket), None);
        tickets.epoch -= Duration::from_secs(301);
        assert_eq!(tickets.decrypt(&ticket), None);
    }
}
