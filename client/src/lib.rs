//! The Rust library for Quern's files and jobs.
