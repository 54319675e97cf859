pub mod cell;
pub mod job_csv;
pub mod report;
pub mod rollup;
pub mod table;
