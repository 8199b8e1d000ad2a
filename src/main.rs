//! The `anywarp` command. Its code is in the library, so that the Python package can hold it too.

fn main() -> std::process::ExitCode {
    anywarp::internals::command(std::env::args_os()).into()
}
