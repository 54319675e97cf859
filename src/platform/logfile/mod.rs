pub mod discover;
mod gzip;
pub mod open;
pub mod rotation;
pub mod tail;
