pub mod frame;
pub mod profile;
pub mod reader;
mod search;
mod timestamp;
