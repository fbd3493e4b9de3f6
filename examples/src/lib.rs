//! Example jobs and clients.
