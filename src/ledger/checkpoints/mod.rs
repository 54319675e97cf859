pub mod index;
pub mod pause;
pub mod restore;
pub mod unlogged;
