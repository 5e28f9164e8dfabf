//! Tests of the built server, over its sockets. They share one binary so that they link once.
//!
//! `support::transcript` explains how to write a command test, and `differential` how to compare
//! a family of commands with real Redis and Valkey.

#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "these tests drive a real process through real sockets, files and clocks"
)]

mod access;
mod benchmarking;
mod bitmaps;
mod bloom_and_throttle;
mod cluster;
mod config;
mod connection;
mod containers;
mod counters;
mod databases;
mod deployment;
mod diagnostics;
mod differential;
mod doctor;
mod eviction;
mod exemptions;
mod expiry;
mod geo;
mod hashes;
mod health;
mod hot_keys;
mod hyperloglogs;
mod introspection;
mod key_groups;
mod keys;
mod latency;
mod listings;
mod lists;
mod memory;
mod metrics;
mod migration;
mod monitors;
mod names;
mod overshoot;
mod oversight;
mod packaging;
mod payloads;
mod persistence;
mod probes;
mod process;
mod pubsub;
mod real_configuration;
mod recipes;
mod replication;
mod scripting;
mod sentinel;
mod sets;
mod sockets;
mod sorted_sets;
mod spreading;
mod stalls;
mod streams;
mod strings;
pub mod support;
mod surveys;
mod tls;
mod tools;
mod tracking;
mod transactions;
mod waiters;
