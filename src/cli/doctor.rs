//! `anywarp doctor`.

use crate::internals::{
    Api, Card, CheckUp, Choice, Coverage, Extension, Problem, Verdict, Way, check_up, examine,
};
use serde_json::json;

use super::Outcome;
use super::args::Doctor;
use super::terminal::print;

pub fn run(args: &Doctor, json: bool) -> Outcome {
    // The report says all that the warnings would.
    log::set_max_level(log::LevelFilter::Off);
    let options = args.compute.options();
    match &args.file {
        Some(file) => {
            let report = examine(file, args.arch, &options)?;
            if json { print(json!(report)) } else { print(extension(&report).join("\n")) }
        }
        None => {
            let report = check_up(&options);
            if json { print(json!(report)) } else { print(machine(&report).join("\n")) }
        }
    }
}

fn machine(report: &CheckUp) -> Vec<String> {
    let mut lines = vec![format!("anywarp {} on {}", report.version, report.system)];
    lines.extend(report.variables.iter().map(|(name, value)| format!("  {name}={value}")));
    lines.push("\nDevices".into());
    for Card { index, name, kind, adapters } in &report.devices {
        lines.push(format!("  {index}: {name} ({kind})"));
        lines.extend(adapters.iter().map(adapter));
    }
    lines.push("\nBackends".into());
    for Api { backend, usable, problems } in &report.backends {
        let state = if *usable { "usable" } else { "not usable" };
        lines.push(format!("  {backend:7}{state}"));
        lines.extend(problems.iter().map(|problem| explain(problem, "         ")));
    }
    lines.push(choice("\nauto picks", &report.auto));
    let is_software = |card: &Card| card.kind == "software";
    if report.auto.backend == Some("cpu") && report.devices.iter().any(is_software) {
        lines.push("It passes over software drivers, which are much slower than the cpu backend.".into());
    }
    lines.extend(report.selected.iter().map(|selected| choice("your settings pick", selected)));
    lines
}

fn adapter(Way { backend, driver, limits, problem, .. }: &Way) -> String {
    let limit = |(name, &value): (&&str, &u64)| match name.strip_suffix("_bytes") {
        Some("workgroup") => format!("workgroup memory {}", size(value)),
        Some(name @ ("binding" | "buffer")) => format!("largest {name} {}", size(value)),
        Some(name) => format!("{name} {}", size(value)),
        None => format!("{} {value}", name.replace('_', " ")),
    };
    let limits = limits.iter().map(limit).collect::<Vec<_>>().join(", ");
    let check = problem.as_ref().map_or("passed".into(), |problem| format!("FAILED: {}", problem.cause));
    format!("     {backend:7}driver: {driver}\n            limits: {limits}\n            self-check: {check}")
}

fn size(bytes: u64) -> String {
    let (unit, shift) =
        [("GiB", 30), ("MiB", 20)].into_iter().find(|(_, shift)| bytes >> shift > 0).unwrap_or(("KiB", 10));
    format!("{} {unit}", (10.0 * bytes as f64 / (1_u64 << shift) as f64).round() / 10.0)
}

fn explain(Problem { cause, help }: &Problem, indent: &str) -> String {
    let help = help.as_ref().map_or(String::new(), |help| format!("\n{indent}  help: {help}"));
    format!("{indent}{cause}{help}")
}

fn choice(subject: &str, Choice { index, name, backend, problem }: &Choice) -> String {
    match problem {
        Some(problem) => format!("{subject} nothing: {}", explain(problem, "")),
        None => {
            let index = index.map_or(String::new(), |index| format!("{index}: "));
            format!(
                "{subject} {index}{} ({})",
                name.as_deref().unwrap_or_default(),
                backend.unwrap_or_default()
            )
        }
    }
}

fn extension(Extension { file, modules, architectures, cards, problem }: &Extension) -> Vec<String> {
    if *modules == 0 {
        return vec![format!(
            "{file} has no CUDA kernels of its own: it was built for the CPU, or they are in a library that it loads"
        )];
    }
    let list = |prefix| {
        let names: Vec<_> =
            architectures.iter().map(String::as_str).filter(|name| name.starts_with(prefix)).collect();
        if names.is_empty() { "none".into() } else { names.join(", ") }
    };
    let mut lines = vec![
        format!("{file} has CUDA kernels in {modules} {}", if *modules == 1 { "module" } else { "modules" }),
        format!("  machine code: {}", list("sm_")),
        format!("  PTX:          {}\n", list("compute_")),
    ];
    lines.extend(cards.iter().map(|card| coverage(card, *modules)));
    lines.extend(problem.iter().map(|problem| {
        format!(
            "There is no card to hold it against: {}\n  help: name one, as in --arch sm_86",
            problem.cause
        )
    }));
    lines
}

fn coverage(
    Coverage { name, architecture, verdict, uncovered_modules, needs_driver, .. }: &Coverage,
    modules: usize,
) -> String {
    let card = name.as_ref().map_or(architecture.clone(), |name| format!("{name} ({architecture})"));
    let driver = needs_driver.as_deref().unwrap_or_default();
    let (major, minor) = architecture["sm_".len()..].split_at(architecture.len() - "sm_".len() - 1);
    let rebuild = format!(
        "\n  help: build it again for this card; for a PyTorch extension, set TORCH_CUDA_ARCH_LIST=\"{major}.{minor}+PTX\" \
         and remove any -gencode flags from its setup.py"
    );
    let error = "\"no kernel image is available for execution on the device\"";
    match verdict {
        Verdict::MachineCode => format!("{card}: covered, by machine code"),
        Verdict::Ptx => format!(
            "{card}: covered, by PTX, which the driver compiles at the first start (it needs CUDA {driver} or later)"
        ),
        Verdict::DriverTooOld => format!(
            "{card}: NOT covered: there is only PTX for it, which this driver is too old to compile\n  \
             help: install a driver with CUDA {driver} or later"
        ),
        Verdict::Partly => format!(
            "{card}: PARTLY covered: {uncovered_modules} of {modules} modules have nothing for it. If one of their \
             kernels is called, it fails with {error}{rebuild}"
        ),
        Verdict::Missing => format!("{card}: NOT covered. Its kernels fail with {error}{rebuild}"),
    }
}
