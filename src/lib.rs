//! goodput works out how much of each training job's time became progress, from the logs that the
//! job already writes. Its interfaces are the command line, HTTP, gRPC and OTLP. This library is no
//! interface: its only public item is [`main`].
//!
//! A log line goes `collect → parse → state → ledger → output`. The modules are in layers, and each
//! imports only from the layers below it. `tests/it/layers` checks that.
//!
//! | Layer | Module | Holds |
//! |---|---|---|
//! | 7 | `commands` | One module for each subcommand. `commands::agent` starts all threads. |
//! | 6 | `collect` | The threads that read logs and find each GPU's job. |
//! | 6 | `cluster` | The thread that shares jobs with other nodes' agents. |
//! | 5 | `state` | What the agent knows of its logs and jobs, and how that is stored. |
//! | 4 | `output` | Metrics, traces, the HTTP and gRPC server, the page, and tables. |
//! | 3 | `platform` | Files, NVML, Kubernetes, SQLite, and the exchange's storage. |
//! | 2 | `parse` | Turns a log's bytes into a digest: its events, timed and compacted. |
//! | 2 | `ledger` | Turns digests into jobs: attempts, a timeline, totals and alerts. |
//! | 1 | `model` | The data that passes between those modules. |
//! | 0 | `util` | Text, time, encodings, locks and threads. |
//!
//! `model`, `parse` and `ledger` do no I/O and read no clock. `docs/internals/architecture.md`
//! follows a line through the files, and `docs/start/glossary.md` defines the terms.

mod cluster;
mod collect;
mod commands;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod ledger;
mod model;
mod output;
mod parse;
mod platform;
mod state;
mod util;

pub use commands::main;
