mod board;
mod ids;
mod merging;
mod mishaps;
mod scale;
mod world;
