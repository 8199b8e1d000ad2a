//! A benchmark's results, as `anywarp bench --json` prints them. Users keep these files, so fields are only ever
//! added, each with a default. `docs/benchmarks.md` explains them.
#![expect(missing_docs, reason = "docs/benchmarks.md has the fields")]

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::backend::cpu::Cpu;
use crate::base::error::Result;
use crate::base::precision::Precision;
use crate::io::source::{malformed, parse};
use crate::tools::parity::Status;

/// It rises only if an older release would misread a newer file.
const FORMAT_VERSION: u64 = 1;
const MAKE: &str = "make a result with `anywarp bench --json > FILE`";

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub format_version: u64,
    pub anywarp: String,
    pub system: System,
    pub devices: Vec<DeviceReport>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct System {
    pub os: String,
    pub arch: String,
    pub cpu: String,
    pub cores: Option<usize>,
    pub memory_bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DeviceReport {
    pub name: String,
    pub backend: String,
    pub kind: String,
    pub driver: String,
    pub threads: Option<usize>,
    pub peak_gflops: Option<f64>,
    pub peak_gbps: Option<f64>,
    pub results: Vec<Measurement>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Measurement {
    pub case: String,
    pub work: String,
    pub status: Status,
    pub reason: Option<String>,
    pub times: Option<Times>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Times {
    pub error: f64,
    pub tuned: bool,
    #[serde(default)]
    pub precision: Precision,
    pub runs: usize,
    pub setup_ms: f64,
    pub total: Summary,
    pub transfer: Option<Summary>,
    pub compute: Summary,
    pub timestamps: bool,
    pub gflops: f64,
    pub gbps: f64,
    pub peak_share: f64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub median_ms: f64,
    pub min_ms: f64,
    /// The distance between the quartiles, as a share of the median.
    pub spread: f64,
}

impl Summary {
    pub(super) fn of(times: &[Duration]) -> Option<Self> {
        let mut ms: Vec<f64> = times.iter().map(|time| (1e3 * time.as_secs_f64()).max(1e-6)).collect();
        ms.sort_by(f64::total_cmp);
        let (min_ms, last) = (*ms.first()?, (ms.len() - 1) as f64);
        let [low, median_ms, high] = [0.25, 0.5, 0.75].map(|share| {
            let at = share * last;
            ms[at as usize] + (ms[at.ceil() as usize] - ms[at as usize]) * at.fract()
        });
        Some(Self { median_ms, min_ms, spread: (high - low) / median_ms })
    }
}

/// Three digits, or all that are before the point.
pub fn figure(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 4.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}

impl Measurement {
    pub const COLUMNS: [&str; 10] = [
        "case",
        "work",
        "set-up ms",
        "total ms",
        "spread",
        "transfer ms",
        "compute ms",
        "GFLOP/s",
        "GB/s",
        "of peak",
    ];

    /// Under [`Measurement::COLUMNS`]. `None` if it was not timed.
    pub fn cells(&self) -> Option<[String; 10]> {
        let times = self.times.as_ref()?;
        Some([
            self.case.clone(),
            format!(
                "{}{}{}",
                self.work,
                times.precision.choose("", ", f16"),
                if times.tuned { ", tuned" } else { "" }
            ),
            figure(times.setup_ms),
            figure(times.total.median_ms),
            format!("{:.0}%", 100.0 * times.total.spread),
            times.transfer.map_or("-".into(), |transfer| figure(transfer.median_ms)),
            figure(times.compute.median_ms),
            figure(times.gflops),
            figure(times.gbps),
            format!("{:.0}%", 100.0 * times.peak_share),
        ])
    }

    /// Why it was not timed.
    pub fn excuse(&self) -> Option<String> {
        let word = if self.status == Status::Failed { "FAILED" } else { "skipped" };
        Some(format!("{word} {}: {}", self.case, self.reason.as_ref()?))
    }
}

impl DeviceReport {
    pub fn title(&self) -> String {
        format!("{} ({})", self.name, self.backend)
    }

    /// Its kind, driver, peak and clock.
    pub fn about(&self) -> String {
        let stamped = self.results.iter().flat_map(|result| &result.times).any(|times| times.timestamps);
        let peak = self.peak_gflops.zip(self.peak_gbps);
        let parts = [
            (self.kind == "software").then(|| "a software driver, not a GPU".to_owned()),
            Some(self.driver.clone()),
            self.threads.map(|threads| format!("{threads} thread{}", if threads == 1 { "" } else { "s" })),
            peak.map(|(gflops, gbps)| format!("peak {} GFLOP/s and {} GB/s", figure(gflops), figure(gbps))),
            stamped.then(|| "compute by its own timestamps".to_owned()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }
}

impl Report {
    /// Of this machine.
    pub fn new(devices: Vec<DeviceReport>) -> Self {
        let mut memory = sysinfo::System::new();
        memory.refresh_memory();
        let system = System {
            os: sysinfo::System::long_os_version().unwrap_or_else(|| std::env::consts::OS.into()),
            arch: std::env::consts::ARCH.into(),
            cpu: Cpu::describe().name,
            cores: sysinfo::System::physical_core_count(),
            memory_bytes: memory.total_memory(),
        };
        Self { format_version: FORMAT_VERSION, anywarp: env!("CARGO_PKG_VERSION").into(), system, devices }
    }

    pub fn open(path: &Path) -> Result<Self> {
        parse(path, |_| Ok(|bytes| Self::read(&text(&bytes)))).map_err(|error| {
            match error.cause().ends_with("HTML page") {
                true => error.with_help(MAKE),
                false => error,
            }
        })
    }

    fn read(text: &str) -> Result<Self> {
        let refuse =
            |cause: String| malformed(format!("this is not a benchmark's result: {cause}")).with_help(MAKE);
        let json: serde_json::Value =
            serde_json::from_str(text).map_err(|error| refuse(error.to_string()))?;
        if let Some(version) = json["format_version"].as_u64().filter(|&version| version > FORMAT_VERSION) {
            let cause =
                format!("its format is version {version}, and this release reads up to {FORMAT_VERSION}");
            return Err(malformed(cause).with_help("update anywarp"));
        }
        let report: Self = serde_json::from_str(text).map_err(|error| refuse(error.to_string()))?;
        let mut times =
            report.devices.iter().flat_map(|device| &device.results).flat_map(|result| &result.times);
        match times.all(|times| times.total.median_ms > 0.0 && times.compute.median_ms > 0.0) {
            true => Ok(report),
            false => Err(refuse("a time is not above 0".into())),
        }
    }
}

/// Windows PowerShell redirects output as UTF-16, and Notepad may add a byte order mark.
fn text(bytes: &[u8]) -> String {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}
