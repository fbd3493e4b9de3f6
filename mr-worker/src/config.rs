//! What an operator may set.

use proto::units::GIB;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// Tasks that run at once. `None` is one for each core.
    pub slots: Option<u32>,
    /// Bytes for tasks. Each gets a slot's share, or what its job asks for up to the whole. `None` is three
    /// quarters of the machine's memory.
    pub memory: Option<u64>,
    /// Bytes of disk for one task. `None` lets it go on until the disk is nearly full.
    pub scratch_limit: Option<u64>,
    /// Bytes of shipped binaries, files and archives that are kept for later jobs.
    pub cache_limit: u64,
    /// Bytes of map output that are kept for each user's `--incremental` jobs.
    pub incremental_limit: u64,
    /// Runs each user's tasks under a uid of their own. That takes root; without it, the worker takes only
    /// administrators' jobs.
    pub isolate_users: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            slots: None,
            memory: None,
            scratch_limit: None,
            cache_limit: 10 * GIB,
            incremental_limit: 10 * GIB,
            isolate_users: false,
        }
    }
}

impl Config {
    pub fn slots(&self) -> u32 {
        let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        self.slots.unwrap_or_else(cores).max(1)
    }

    pub(crate) fn memory(&self) -> u64 {
        self.memory.unwrap_or_else(|| {
            let machine = rustix::system::sysinfo();
            machine.totalram * u64::from(machine.mem_unit) / 4 * 3
        })
    }
}
