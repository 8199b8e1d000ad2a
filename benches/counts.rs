//! Prints what each flow model asks of a GPU at 1024x436, and fails if that is over its limit: `cargo test --bench counts`.

use anywarp::internals::{Counts, Workload};
use anywarp::{FlowOptions, Precision};

const COLUMNS: [&str; 8] = [
    "GFLOP",
    "Dispatches",
    "Pipelines",
    "Submissions",
    "MB copied",
    "MB copied on a card",
    "MB held",
    "In f16, %",
];

/// A benchmark's case, its iterations, and the most that it may have in each column.
const LIMITS: [(&str, Option<usize>, [f64; 8]); 5] = [
    ("raft-small", Some(20), [230.0, 450.0, 24.0, 8.0, 0.0, 6.3, 105.0, 60.0]),
    ("raft-large", Some(12), [540.0, 430.0, 24.0, 17.0, 0.0, 6.3, 320.0, 60.0]),
    ("flownet2", None, [465.0, 265.0, 33.0, 15.0, 0.0, 6.3, 1390.0, 60.0]),
    ("pwcnet", None, [165.0, 170.0, 31.0, 6.0, 0.0, 6.3, 360.0, 60.0]),
    ("builtin", None, [5.5, 260.0, 20.0, 1.0, 0.0, 6.3, 90.0, 100.0]),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("| Model | {} |\n|---{}|", COLUMNS.join(" | "), "|---".repeat(COLUMNS.len()));
    let mut excesses = Vec::new();
    for (name, iterations, limits) in LIMITS {
        let options = iterations.into_iter().fold(FlowOptions::new(), FlowOptions::iterations);
        let count = |precision| {
            Counts::of(&Workload::named_with(name, Some([1024, 436]), &options.clone().precision(precision))?)
        };
        let (single, half) = (count(Precision::F32)?, count(Precision::F16)?);
        let counts = [
            single.flops / 1e9,
            single.dispatches as f64,
            single.pipelines as f64,
            single.submissions as f64,
            single.bytes_copied as f64 / 1e6,
            single.bytes_copied_to_card as f64 / 1e6,
            single.bytes_held as f64 / 1e6,
            100.0 * half.bytes_held as f64 / single.bytes_held as f64,
        ];
        let with = iterations.map(|count| format!(", {count} iterations")).unwrap_or_default();
        println!(
            "| `{name}`{with} | {} |",
            counts.map(|count| ((10.0 * count).round() / 10.0).to_string()).join(" | ")
        );
        let over = COLUMNS.iter().zip(counts).zip(limits).filter(|&((_, count), limit)| count > limit);
        excesses.extend(
            over.map(|((column, count), limit)| format!("{name}: {column} is {count:.1}, above {limit}")),
        );
    }
    if excesses.is_empty() { Ok(()) } else { Err(excesses.join("; ").into()) }
}
