//! Configuration as people have written it for Redis and Valkey.
