mod board;
mod failures;
mod ids;
mod merging;
mod scale;
mod world;
