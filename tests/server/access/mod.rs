//! Users, their rules, and connections that have not logged in.

mod enforcement;
mod files;
mod strangers;
mod users;
