//! Tests of the exchange protocol, with real agents on simulated time.
//!
//! `world` runs the agents, and `memory_exchange` is their backend. The other files hold the tests.

mod coverage;
mod failures;
mod gpus;
mod ids;
pub mod memory_exchange;
mod merging;
mod prices;
mod scale;
mod separation;
mod unstarted;
mod world;
