//! CPU quotas, memory limits and filters on system calls.
