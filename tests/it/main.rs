//! The integration tests. They run the real `goodput` binary on temporary files and loopback ports.
//!
//! ```text
//! cargo test --test it                            # all that need only a C compiler
//! cargo test --test it doctor::                   # one module
//! cargo test --test it -- --ignored collector::   # tests that need root or another program
//! ```
//!
//! A filter matches anywhere in a test's path, so no module's name may end with the name of a
//! top-level module: `state::` would also select a `default_state::`.
//!
//! All tests are threads of one process, so that they are linked once and run side by side. To stay
//! independent of the others, a test:
//!
//! - sets environment variables, the working directory, limits and signal masks on the `Command`
//!   that it starts, and never on this process;
//! - opens every descriptor with `CLOEXEC`, as `std` does, because other tests spawn children;
//! - keeps its files in a temporary directory, and binds port 0 or a port from `reserve_port`.

mod access;
mod agent;
mod alerts;
mod api_client;
mod cases;
mod collector;
mod common;
mod compaction;
mod dashboards;
mod demo;
mod doctor;
mod every_line_once;
mod exchange;
mod explain;
mod exports;
mod faults;
mod frozen;
mod gpu;
mod grpc;
mod holders;
mod inputs;
mod journal;
mod layers;
mod leaks;
mod limits;
mod load;
mod mfu;
mod missing_jobs;
mod one_job;
mod otlp;
mod output_files;
#[cfg(debug_assertions)]
mod parser_panic;
mod periods;
mod prices;
mod profiles;
mod recorded;
mod report;
mod run;
mod samples;
mod slurm;
mod speed;
mod state;
mod state_location;
mod tensorboard;
mod throughput_lines;
mod views;
mod writers;
