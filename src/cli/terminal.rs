//! Results go to standard output, and everything else to standard error. Neither ever panics.

use std::fmt::Display;
use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::Outcome;

/// Prints a result. A reader that has stopped listening, such as `head`, is no failure.
pub fn print(text: impl Display) -> Outcome {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot print the result: {error}").into())
        }
        _ => Ok(()),
    }
}

pub fn note(text: impl Display) {
    // There is nowhere left to report a failure to.
    writeln!(io::stderr(), "{text}").ok();
}

/// Shows the library's warnings, which say why `auto` passed a device over. wgpu's own would only
/// report each driver that is not installed.
pub fn show_warnings() {
    struct Warnings;

    impl log::Log for Warnings {
        fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
            metadata.target().starts_with("anywarp")
        }

        fn log(&self, record: &log::Record<'_>) {
            if self.enabled(record.metadata()) {
                note(format_args!("warning: {}", record.args()));
            }
        }

        fn flush(&self) {}
    }

    if log::set_logger(&Warnings).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}

/// A bar that counts `units` on standard error, if that is a terminal. Dropping it clears it.
pub fn progress(message: &'static str, count: usize, units: &str) -> ProgressBar {
    if count == 0 {
        return ProgressBar::hidden();
    }
    let style =
        ProgressStyle::with_template(&["{msg} {wide_bar} {pos}/{len} ", units, ", {eta} left"].concat());
    let bar = ProgressBar::new(count as u64)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear);
    bar.set_message(message);
    bar
}

/// The same for a download, whose length may be unknown.
pub fn bytes_bar(length: Option<u64>) -> ProgressBar {
    let (bar, template) = match length {
        Some(length) => {
            (ProgressBar::new(length), "{wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} left")
        }
        None => (ProgressBar::no_length(), "{decimal_bytes}"),
    };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Rows of cells as left-aligned columns.
pub fn table<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> String {
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; COLUMNS] = std::array::from_fn(width);
    let line = |row: &[String; COLUMNS]| {
        let cells: Vec<String> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
