//! Commands on keys and their values.

pub(super) mod bitmap;
pub(super) mod bloom;
mod deadline;
pub(super) mod geo;
pub(super) mod hash;
pub(super) mod hyperloglog;
pub(super) mod key;
pub(super) mod list;
mod multi_pop;
mod sample;
mod scan;
pub(super) mod set;
pub(super) mod sort;
pub(super) mod sorted_set;
pub(super) mod stream;
pub(super) mod string;
pub(super) mod throttle;
