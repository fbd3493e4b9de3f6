//! Quern's WebHDFS server and dashboard.
