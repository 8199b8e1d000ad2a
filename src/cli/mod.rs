//! The `anywarp` command: arguments in, results out. `docs/command-line.md` is its manual.

mod args;
mod bench;
mod dataset;
mod devices;
mod doctor;
mod estimator;
mod files;
mod findings;
mod flow;
mod inspect;
mod interrupt;
mod levels;
mod memory;
mod models;
mod parity;
mod run;
mod terminal;
mod tune;

use std::ffi::OsString;

use crate::internals::{is_frame_name, is_sequence};
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};

use args::{BenchCommand, Cli, Command, Compute};
pub use models::fetch_model;

/// Why a command failed, as the user should read it.
type Outcome = Result<(), Box<dyn std::error::Error>>;

/// Runs the command, and gives its exit status. It takes the process over: it logs, handles signals, and may exit.
pub fn command(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    crate::base::memory::on_exhaustion(memory::exhausted);
    let mut cli = Cli::parse_from(arguments);
    terminal::show_warnings();
    if let Some(compute) = whole_job(&cli.command) {
        crate::base::memory::limit_process(compute.options().limits().budget);
    }
    match run(&mut cli) {
        Ok(()) => 0,
        Err(error) => {
            terminal::note(format_args!("error: {error}"));
            1
        }
    }
}

fn run(cli: &mut Cli) -> Outcome {
    interrupt::clean_up_first()?;
    models::resolve(&mut cli.command)?;
    dispatch(cli)?;
    if !cli.json && matches!(&cli.command, Command::Flow(flow) if flow.model.weights.is_none()) {
        models::point_to_networks();
    }
    Ok(())
}

fn dispatch(cli: &Cli) -> Outcome {
    match &cli.command {
        Command::Flow(flow) => match &flow.second {
            Some(second) => flow::pair(flow, second, cli.json),
            None if is_frame_name(&flow.first) && !is_sequence(&flow.first) => missing(
                "flow",
                "one frame has no flow: give a second one, <B>, or a folder of frames or a video",
            ),
            None => flow::sequence(flow, cli.json),
        },
        Command::Run(run) => run::run(run, cli.json),
        Command::Inspect { file } => inspect::run(file, cli.json),
        Command::Warp(warp) => files::warp(warp, cli.json),
        Command::Eval(eval) => match &eval.truth {
            Some(truth) => files::eval(eval, truth, cli.json),
            None if eval.estimate.is_file() => {
                missing("eval", "give the true flow, <TRUTH>, after a flow file, or a dataset's folder alone")
            }
            None => dataset::run(eval, cli.json),
        },
        Command::Convert(convert) => files::convert(convert, cli.json),
        Command::Models(models) => models::list(models, cli.json),
        Command::Devices(compute) => devices::run(compute, cli.json),
        Command::Doctor(doctor) => doctor::run(doctor, cli.json),
        Command::Parity(parity) => parity::run(parity, cli.json),
        Command::Bench(bench) => match &bench.command {
            Some(BenchCommand::Compare { first, second }) => bench::compare(first, second, cli.json),
            None => bench::run(bench, cli.json),
        },
        Command::Tune(tune) => tune::run(tune, cli.json),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "anywarp", &mut script);
            terminal::print(String::from_utf8_lossy(&script).trim_end())
        }
    }
}

/// The flags of a command that is one job. The others give each of their cases the budget, and skip those beyond it.
fn whole_job(command: &Command) -> Option<&Compute> {
    match command {
        Command::Flow(flow) => Some(&flow.compute),
        Command::Run(run) => Some(&run.compute),
        Command::Warp(warp) => Some(&warp.compute),
        Command::Eval(eval) => Some(&eval.compute),
        _ => None,
    }
}

/// Exits as clap does for a missing argument, where only the files show that one is missing.
fn missing(command: &str, message: &str) -> ! {
    let mut cli = Cli::command();
    cli.build();
    let mut usage = cli.find_subcommand(command).unwrap_or(&cli).clone();
    usage.error(ErrorKind::MissingRequiredArgument, message).exit()
}
