//! Quern's metadata server.
