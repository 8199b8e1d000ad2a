//! The `anywarp` command: arguments in, results out. `docs/command-line.md` is its manual.

mod args;
mod devices;
mod files;
mod flow;
mod parity;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

use args::{Cli, Command};

/// Why a command failed, as the user should read it.
type Outcome = Result<(), Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let cli = Cli::parse();
    terminal::show_warnings();
    let outcome = match &cli.command {
        Command::Flow(flow) => flow::run(flow, cli.json),
        Command::Eval(eval) => files::eval(eval, cli.json),
        Command::Convert(convert) => files::convert(convert, cli.json),
        Command::Devices(compute) => devices::run(compute, cli.json),
        Command::Parity(parity) => parity::run(parity, cli.json),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::note(format_args!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}
