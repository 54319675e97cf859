pub mod device;
pub mod fault;
pub mod tenancy;
