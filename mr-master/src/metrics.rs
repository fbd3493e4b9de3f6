//! mr-master's Prometheus metrics, read from the scheduler when they are scraped.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use proto::job::{JobState, WorkerReport};

use crate::election::Seat;

struct Metrics(Seat);

pub fn register(seat: Seat) {
    proto::metrics::REGISTRY.lock().register_collector(Box::new(Metrics(seat)));
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut gauge = |name, help, value: usize| {
            encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&(value as i64))
        };
        let master = self.0.current();
        gauge("mr_master_active", "1 on the active mr-master, 0 on a standby.", master.is_some().into())?;
        let Some(master) = master else { return Ok(()) };

        let (workers, jobs, ended) = master.census();
        let live = |measure: fn(&WorkerReport) -> u32| {
            workers.iter().filter(|worker| worker.alive).map(|worker| measure(worker) as usize).sum()
        };
        gauge("workers_alive", "Workers that are registered and heard from.", live(|_| 1))?;
        gauge("workers_lost", "Workers that were once alive.", workers.len() - live(|_| 1))?;
        gauge(
            "workers_set_aside",
            "Workers that keep failing tasks.",
            live(|worker| worker.set_aside.into()),
        )?;
        gauge("slots", "Task slots on live workers.", live(|worker| worker.slots))?;
        gauge("slots_busy", "Slots that run an attempt.", live(|worker| worker.running))?;
        gauge("jobs_active", "Jobs that are queued or running.", jobs)?;

        let help = "Jobs that have ended since this master became active.";
        let mut family = encoder.encode_descriptor("jobs_ended", help, None, MetricType::Counter)?;
        for state in [JobState::Succeeded, JobState::Failed, JobState::Killed] {
            let count = ended[state as usize];
            family
                .encode_family(&[("state", state.to_string())])?
                .encode_counter::<NoLabelSet, _, u64>(&count, None)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Metrics")
    }
}
