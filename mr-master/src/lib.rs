//! Quern's job scheduler.
