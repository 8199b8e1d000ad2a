//! Prints what each flow model asks of a GPU at 1024x436, and fails if that is over its limit: `cargo test --bench counts`.

use anywarp::FlowOptions;
use anywarp::internals::{Counts, Workload};

const COLUMNS: [&str; 5] = ["GFLOP", "Dispatches", "Pipelines", "Submissions", "MB copied"];

/// A benchmark's case, its iterations, and the most that it may have in each column.
const LIMITS: [(&str, Option<usize>, [f64; 5]); 5] = [
    ("raft-small", Some(20), [230.0, 450.0, 24.0, 8.0, 6.3]),
    ("raft-large", Some(12), [600.0, 430.0, 24.0, 19.0, 6.3]),
    ("flownet2", None, [465.0, 265.0, 33.0, 15.0, 6.3]),
    ("pwcnet", None, [170.0, 190.0, 31.0, 6.0, 6.3]),
    ("builtin", None, [5.5, 260.0, 20.0, 1.0, 6.3]),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("| Model | {} |\n|---{}|", COLUMNS.join(" | "), "|---".repeat(COLUMNS.len()));
    let mut excesses = Vec::new();
    for (name, iterations, limits) in LIMITS {
        let options = iterations.into_iter().fold(FlowOptions::new(), FlowOptions::iterations);
        let Counts { flops, dispatches, pipelines, submissions, bytes_copied } =
            Counts::of(&Workload::named_with(name, Some([1024, 436]), &options)?)?;
        let [gflop, megabytes] = [flops / 1e9, bytes_copied as f64 / 1e6];
        let with = iterations.map(|count| format!(", {count} iterations")).unwrap_or_default();
        println!(
            "| `{name}`{with} | {gflop:.1} | {dispatches} | {pipelines} | {submissions} | {megabytes:.1} |"
        );
        let counts = [gflop, dispatches as f64, pipelines as f64, submissions as f64, megabytes];
        let over = COLUMNS.iter().zip(counts).zip(limits).filter(|&((_, count), limit)| count > limit);
        excesses.extend(
            over.map(|((column, count), limit)| format!("{name}: {column} is {count:.1}, above {limit}")),
        );
    }
    if excesses.is_empty() { Ok(()) } else { Err(excesses.join("; ").into()) }
}
