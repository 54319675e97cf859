//! The ledger's second stage: finds the attempts in a workload's events, and the jobs that those
//! attempts form (rules 2, 8 and 10 of `docs/reference/accounting.md`).
//!
//! `process_span` cuts each source at the restarts inside it. `split` groups the spans of all
//! sources into attempts. For each [`Attempt`](attempt::Attempt), `track` merges the step lines of
//! its replicas and `cause` finds why it died. `job_split` then divides the attempts into jobs.
//! `hang` finds the ranks that a collective waited for, and `rank_nodes` where ranks ran.
//! `writers` and `writers_end` add what the processes that wrote a log show, where those were seen.
//!
//! Three files are for pods that outlast a training. `outlived` ends an attempt whose container goes
//! on to other things, `idle_runs` drops the restarts after a finished training, and `rollout`
//! orders the pods of a Deployment's rolling update.
//!
//! # Where "did training restart?" is decided
//!
//! | | Module | Decides | Result |
//! |-|-|-|-|
//! | 1 | `parse::reader::epochs` | whether a count that fell is a new epoch, a restart or another loop | stored |
//! | 2 | `parse::reader::flush_batch` | whether lines that arrived together hold a death and a restart | stored |
//! | 3 | `parse::reader::writer` | whether a step line begins a new step series | stored |
//! | 4 | `process_span` | whether a new process began within one source | [`Restart`](process_span::Restart) |
//! | 5 | `split` | whether a process is a new attempt or a replica | [`AttemptStart`](attempt::AttemptStart) |
//! | 6 | `job_split` | whether an attempt begins a new job | [`JobStart`](job_split::JobStart) |
//!
//! The first three run as a log is read, because the lines are not kept. Their results are stored
//! in the digest, so a fix to them corrects a job only if its log is read again. The last three run
//! on every pass of the ledger, so a fix applies to all history that is not compacted. Each of
//! those returns its reason, which users see as an attempt's `startReason`.

pub mod attempt;
pub mod cause;
pub mod hang;
pub mod idle_runs;
pub mod job_split;
pub mod outlived;
pub mod process_span;
pub mod rank_nodes;
pub mod rollout;
pub mod split;
pub mod track;
pub mod writers;
mod writers_end;
