pub mod outbox;
pub mod spans;
