//! The figures of `INFO`, `CLIENT LIST` and the slow log are true.

mod figures;
mod timing;
