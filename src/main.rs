//! The `anywarp` command. Its code is in the library, so that the Python package can hold it too.

use anywarp::internals::memory::Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn main() -> std::process::ExitCode {
    anywarp::command(std::env::args_os()).into()
}
