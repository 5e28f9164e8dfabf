//! Logging a connection in by its certificate.

use super::{Router, occupant};
use crate::base::Clock;
use crate::control::config::UserField;
use crate::engine::incidents::{Incident, Occurrence};

impl Router {
    /// A handshake has proved the client's common name. None of its commands has been planned yet.
    pub fn on_certified(&mut self, token: usize, name: &[u8], clock: &dyn Clock) {
        self.refresh_basis();
        if self.basis.config.tls.auth_clients_user == UserField::Off {
            return;
        }
        let connection = occupant(&mut self.connections, token);
        if let Some(user) = self.basis.users.log_in_certified(name) {
            (connection.session.authenticated, connection.session.caller.user) = (true, user);
            connection.publish_session();
        } else {
            let (incident, time) = (Incident::of_certificate(name), clock.unix_millis());
            let (occurrence, now) =
                (Occurrence { incident, sent: None, time }, clock.mono_millis());
            self.server.log_incident(occurrence, &connection.info, &self.basis, now);
        }
    }
}
