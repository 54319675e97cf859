//! The state that the agent's threads share, and its persistence.
//!
//! This is the middle of the pipeline. The threads in `collect` push log bytes into sources here.
//! The outputs ask for jobs, which `ledger` computes from the sources' digests. `cluster` exchanges
//! digests with the agents on other nodes.
//!
//! | Module | Holds |
//! |---|---|
//! | `source` | one log: its reader, and the position up to which it has been read |
//! | `workload` | the sources under one job key, their compacted history, and their jobs |
//! | `registry` | all workloads on this node, the limits on them, and snapshots of their jobs |
//! | `profiles` | the profiles in use |
//! | `cluster_link` | the signals that pass between the exchange's thread and the others |
//! | `journal_position` | where to resume reading the systemd journal |
//! | `agent_state` | the four above together, as the outputs and the persister see them |
//! | `compactor`, `persist` | the threads that bound the state's size and write it to disk |
//!
//! # Lock order
//!
//! 1. One workload's mutex.
//! 2. One source's mutex.
//! 3. Any one of the other locks: the registry's map, counts and usage records, and those in `ActiveProfiles`,
//!    `ClusterLink`, `JournalPosition`, `Wakeup`, `Health` and `Pods`. These are held briefly, and
//!    never while waiting for a workload or a source.
//!
//! `Registry::place_event_files` has a lock of its own, which comes before all of these.
//!
//! A thread may skip a level, but never goes back up, and never holds two workloads or two sources.
//! Most methods of `Registry` lock workloads, so call them with neither kind of lock held.
//!
//! None of these is held while a ledger is computed, because that can take seconds. None is held during
//! a file system call either, because a hung mount would then block every output.

pub mod agent_state;
pub mod cluster_link;
pub mod compactor;
pub mod contain;
mod gpu_health;
pub mod gpu_sample;
mod gpu_window;
pub mod journal_position;
pub mod persist;
pub mod profiles;
pub mod registry;
pub mod settings;
mod slow_ledgers;
mod snapshot_priority;
pub mod source;
pub mod workload;
