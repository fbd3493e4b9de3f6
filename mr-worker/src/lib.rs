//! Quern's task runner.
