//! Real PyTorch, Lightning, Keras and Trainer jobs that wrote TensorBoard's event files. They are
//! in `tests/recorded/tensorboard`, each with its own record of the truth.
//!
//! | File | Does |
//! |---|---|
//! | `recording` | loads a recording |
//! | `accuracy` | compares `report` with the truth, for the log, the event files and both |
//! | `followed_files` | compares the agent with `report`, also across kills |
//! | `replay` | follows real processes that repeat a recording's writes in real time |
//! | `resumed_count` | checks more cases of a count that begins anew at a resume, as Keras's does |

mod accuracy;
mod followed_files;
mod recording;
mod replay;
mod resumed_count;
