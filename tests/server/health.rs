//! Readiness and liveness.
