//! The program under the names of Redis's programs.
