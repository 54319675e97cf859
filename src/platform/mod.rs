pub mod exchange;
pub mod health;
pub mod kubernetes;
pub mod logfile;
pub mod nvml;
pub mod profile_dir;
pub mod store;
pub mod systemd;
