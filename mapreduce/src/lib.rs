//! Quern's job API and task engine.
