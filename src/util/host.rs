//! The name of the machine that goodput runs on.

/// Returns the host name, as `uname -n` prints it.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
