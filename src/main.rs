//! The `goodput` binary. All of its code is in the library, starting at `commands::main`.

fn main() -> std::process::ExitCode {
    goodput::main()
}
