//! The typed job API, built on [`crate::raw`].

pub(crate) mod context;
pub(crate) mod data;
mod encoding;
pub(crate) mod job;
pub(crate) mod mapper;
pub(crate) mod ordered;
pub(crate) mod reducer;
pub(crate) mod words;
