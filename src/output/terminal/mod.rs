//! Renders jobs for a terminal, and as CSV.
//!
//! This is an end of the pipeline: the ledger has computed every figure, and these files only
//! format them. The commands decide what to show and where to print it.
//!
//! - [`text`] sanitizes, truncates and wraps text, and finds the terminal's width.
//! - [`cell`] formats one value, and [`table`] lays cells out to fit a terminal or as CSV. Every
//!   table of every command is built with these two.
//! - [`report`] is the text report of each job, [`rollup`] is the table of `--by`, and [`job_csv`]
//!   is both as CSV. [`efficiency`] is the part of the report on speed, and `decisions` is the part
//!   that `--explain` adds.
//! - [`usage`] is the report of `goodput usage`, and [`comparison`] that of `goodput compare`.
//!
//! Names and log lines come from users' jobs, so a terminal must not interpret them. Cells and
//! paragraphs therefore sanitize their text first, and apply a style afterwards.

pub mod cell;
pub mod comparison;
mod decisions;
pub mod efficiency;
pub mod job_csv;
pub mod report;
pub mod rollup;
pub mod table;
pub mod text;
pub mod usage;
