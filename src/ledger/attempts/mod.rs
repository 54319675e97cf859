pub mod attempt;
pub mod cause;
pub mod job_split;
mod process_span;
pub mod split;
pub mod track;
