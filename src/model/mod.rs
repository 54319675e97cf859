//! The data types that the stages of the pipeline pass to each other.
//!
//! This layer does no I/O and reads no clock. Many of its types are stored or sent to other agents
//! with their field and variant names, so a rename needs `#[serde(rename)]`.
//!
//! | Module | What it holds |
//! |---|---|
//! | `event` | the profile flags and failure reasons that both the parser and the ledger use |
//! | `digest` | one log's events, which `parse` writes and `ledger` reads |
//! | `event_file` | what is particular to TensorBoard's event files |
//! | `origin`, `job_key` | where a log comes from, and the key that groups logs into a workload |
//! | `pod_run`, `run_key` | whether a workload's pods train one model, and the key of each run if not |
//! | `scheduler` | what Kubernetes reports about a whole workload |
//! | `settings`, `price_history` | the operator's deadlines and prices, and the prices of earlier time |
//! | `gpu`, `gpu_usage` | the node's GPUs, and a workload's use of them |
//! | `snapshot` | the results, which `ledger` writes and `output` reads |
//! | `comparison` | which of two jobs makes progress faster and cheaper |
//! | `node` | one agent and its node, as the API shows them |
//! | `usage` | where a node's GPU time went |
//! | `export_progress` | how far each job has been exported |
//! | `redact` | the masking of secrets in any text that came from a log |

pub mod comparison;
pub mod digest;
pub mod event;
pub mod event_file;
pub mod event_run;
pub mod export_progress;
pub mod gpu;
pub mod gpu_counts;
pub mod gpu_usage;
pub mod job_key;
pub mod node;
pub mod origin;
pub mod pod_run;
pub mod price_history;
pub mod redact;
mod run_key;
pub mod scheduler;
pub mod settings;
pub mod snapshot;
pub mod unstarted;
pub mod usage;
