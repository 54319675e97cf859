pub mod agent;
pub mod definitions;
pub mod hardware;
pub mod holdings;
pub mod jobs;
pub mod prometheus;
