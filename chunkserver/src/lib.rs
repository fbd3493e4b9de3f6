//! Quern's chunk store.
