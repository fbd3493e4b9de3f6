//! Whole-cluster tests on real processes.
