pub mod format;
pub mod loggers;
