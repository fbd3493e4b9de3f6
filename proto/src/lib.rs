//! Quern's ids, paths, errors, messages and HTTP transport.
