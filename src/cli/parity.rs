//! `anywarp parity`.

use std::collections::BTreeMap;

use crate::internals::{Outcome, Status, Subject, seeded, seeded_backward, stored};
use serde_json::json;

use super::args::Parity;
use super::terminal::{note, print, table};

pub fn run(args: &Parity, json: bool) -> super::Outcome {
    let (seeded, stored) = match &args.dir {
        Some(folder) => (Vec::new(), stored(folder)?),
        None => ([seeded()?, seeded_backward()?].concat(), Vec::new()),
    };
    let mut outcomes = Vec::new();
    for subject in Subject::all(&args.compute.options())? {
        note(format_args!("checking {}, {}", subject.info(), subject.info().driver));
        let first = outcomes.len();
        outcomes.extend(seeded.iter().flat_map(|case| subject.check(case)));
        outcomes.extend(stored.iter().flat_map(|case| subject.check_stored(case)));
        if !json && outcomes.len() > first {
            print(format_args!("{}\n{}\n", subject.info(), summary(&outcomes[first..])))?;
        }
    }

    let count = |status| outcomes.iter().filter(|outcome| outcome.status == status).count();
    let (ok, failed, skipped) = (count(Status::Ok), count(Status::Failed), count(Status::Skipped));
    if json {
        print(json!({ "cases": outcomes }))?;
    } else {
        print(format_args!("{ok} ok, {failed} failed, {skipped} skipped"))?;
    }
    match (ok, failed) {
        (_, 1..) => Err(format!("{failed} of {} checks failed", ok + failed).into()),
        (0, 0) if skipped == 0 => {
            Err("nothing ran: no case was found\n  help: cases are DIR/<op>/<case>.safetensors".into())
        }
        (0, 0) => Err("nothing ran: every case was skipped".into()),
        _ => Ok(()),
    }
}

/// The worst error of each operator and variant, then each case that did not pass.
fn summary(outcomes: &[Outcome]) -> String {
    let mut groups: BTreeMap<(&str, &str), Vec<&Outcome>> = BTreeMap::new();
    for outcome in outcomes.iter().filter(|outcome| outcome.status != Status::Skipped) {
        groups.entry((&outcome.op, outcome.variant.as_deref().unwrap_or("-"))).or_default().push(outcome);
    }
    let rows = groups.iter().map(|(&(op, variant), group)| {
        let worst = group.iter().filter_map(|outcome| outcome.error).reduce(f64::max);
        let worst = worst.map_or("-".to_owned(), |error| format!("{error:.1e}"));
        let status = if group.iter().all(|outcome| outcome.status == Status::Ok) { "ok" } else { "FAILED" };
        [op, variant, &group.len().to_string(), &worst, status].map(String::from)
    });
    let mut lines = vec![table(["op", "variant", "cases", "worst error", "status"], rows)];
    for Outcome { op, name, variant, status, reason, .. } in outcomes {
        if let Some(reason) = reason {
            let word = if *status == Status::Failed { "FAILED" } else { "skipped" };
            let variant = variant.as_ref().map_or(String::new(), |variant| format!(" ({variant})"));
            lines.push(format!("{word} {op}/{name}{variant}: {reason}"));
        }
    }
    lines.join("\n")
}
