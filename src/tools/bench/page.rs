//! A benchmark as one HTML page, with no scripts and nothing to fetch.

use std::io::{self, Write};
use std::path::Path;

use super::report::{DeviceReport, Measurement, Report, Times, figure};
use crate::base::error::Result;
use crate::io::target::Target;

/// A file that was found writable before the benchmark ran.
pub struct Page(Target);

impl Page {
    /// Checks that `name` can be written, and is none of `inputs`.
    pub fn check(name: &Path, inputs: &[&Path]) -> Result<Self> {
        Target::check(name, inputs, []).map(Self)
    }

    /// Replaces the file in one step.
    pub fn write(&self, report: &Report) -> Result<()> {
        self.0.write(|out| page(report, out))
    }
}

fn page(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let system = &report.system;
    let about = format!("anywarp {} on {}, {}, {}", report.anywarp, system.cpu, system.arch, system.os);
    writeln!(out, "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n<title>anywarp benchmark</title>")?;
    writeln!(
        out,
        "<meta name=viewport content='width=device-width'>\n<style>\n{}</style>",
        include_str!("page.css")
    )?;
    writeln!(out, "<h1>anywarp benchmark</h1>\n<p>{}</p>", escape(&about))?;

    writeln!(out, "<h2>Time</h2>\n<p>The median from host memory to host memory; shorter is better.")?;
    writeln!(
        out,
        "<b class=compute>&#9632;</b> compute, <b class=rest>&#9632;</b> transfer and the rest.</p>"
    )?;
    charts(report, out, |times, all| {
        let longest = all.iter().map(|times| times.total.median_ms).fold(0.0, f64::max);
        let (total, compute) = (times.total.median_ms, times.compute.median_ms.min(times.total.median_ms));
        (bar("rest", total / longest) + &bar("compute", compute / longest), format!("{} ms", figure(total)))
    })?;
    writeln!(
        out,
        "<h2>Share of the device's peak</h2>\n<p>Of its measured arithmetic or bandwidth, whichever limits"
    )?;
    writeln!(out, "the case. Winograd's convolution saves arithmetic, so it can pass 100%.</p>")?;
    charts(report, out, |times, _| {
        (bar("peak", times.peak_share), format!("{:.0}%", 100.0 * times.peak_share))
    })?;
    report.devices.iter().try_for_each(|device| table(device, out))
}

/// One for each case, with a row for each device. `draw` gets its times and those of all, and gives bars and a figure.
fn charts(
    report: &Report,
    out: &mut impl Write,
    draw: impl Fn(&Times, &[Times]) -> (String, String),
) -> io::Result<()> {
    writeln!(out, "<div class=cases>")?;
    for (index, case) in report.devices.iter().take(1).flat_map(|device| &device.results).enumerate() {
        let timed =
            report.devices.iter().filter_map(|device| Some((device, device.results.get(index)?.times?)));
        let (devices, all): (Vec<_>, Vec<_>) = timed.unzip();
        if all.is_empty() {
            continue;
        }
        writeln!(
            out,
            "<figure><figcaption>{} <small>{}</small></figcaption>",
            escape(&case.case),
            escape(&case.work)
        )?;
        for (device, times) in devices.iter().zip(&all) {
            let (name, (bars, value)) =
                (escape(&format!("{}: {}", device.backend, device.name)), draw(times, &all));
            writeln!(
                out,
                "<div class=row><span title='{name}'>{name}</span><svg>{bars}</svg><span>{value}</span></div>"
            )?;
        }
        writeln!(out, "</figure>")?;
    }
    writeln!(out, "</div>")
}

fn bar(class: &str, share: f64) -> String {
    format!("<rect class='{class}' width='{:.2}%' height='100%'/>", (100.0 * share).clamp(0.3, 100.0))
}

fn table(device: &DeviceReport, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "<h2>{}</h2>\n<p>{}</p>", escape(&device.title()), escape(&device.about()))?;
    writeln!(out, "<div class=scroll><table>\n<tr><th>{}", Measurement::COLUMNS.join("<th>"))?;
    for cells in device.results.iter().filter_map(Measurement::cells) {
        writeln!(out, "<tr><td>{}", cells.map(|cell| escape(&cell)).join("<td>"))?;
    }
    writeln!(out, "</table></div>")?;
    device
        .results
        .iter()
        .filter_map(Measurement::excuse)
        .try_for_each(|why| writeln!(out, "<p>{}</p>", escape(&why)))
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('\'', "&#39;")
}
