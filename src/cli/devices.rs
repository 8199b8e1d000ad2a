//! `anywarp devices`.

use crate::internals::cards;
use crate::{Device, DeviceInfo};
use serde_json::json;

use super::Outcome;
use super::args::Compute;
use super::terminal::{print, table};

pub fn run(compute: &Compute, json: bool) -> Outcome {
    let found = cards();
    let index_of = |info: &DeviceInfo| found.iter().position(|card| card.contains(info));
    let auto = Device::auto()?.info();
    // A wrong flag or variable must not hide the list that shows how to correct it.
    let selected = match compute.is_automatic() {
        true => Ok(auto.clone()),
        false => Device::open(&compute.options()).map(|device| device.info()),
    };
    let chosen = selected.as_ref().ok();
    let backends = |card: &[DeviceInfo]| card.iter().map(|info| info.backend.name()).collect::<Vec<_>>();

    if json {
        let device = |(index, card): (usize, &Vec<DeviceInfo>)| {
            let DeviceInfo { name, backend, kind, driver, .. } = &card[0];
            json!({
                "index": index,
                "name": name,
                "backend": backend.name(),
                "backends": backends(card),
                "kind": kind.to_string(),
                "driver": driver,
            })
        };
        let devices: Vec<_> = found.iter().enumerate().map(device).collect();
        print(json!({ "devices": devices, "auto": index_of(&auto), "selected": chosen.and_then(index_of) }))?;
    } else {
        let row = |(index, card): (usize, &Vec<DeviceInfo>)| {
            let DeviceInfo { name, kind, driver, .. } = card[0].clone();
            [index.to_string(), backends(card).join(", "), kind.to_string(), name, driver]
        };
        print(table(["index", "backend", "kind", "name", "driver"], found.iter().enumerate().map(row)))?;
        for (subject, info) in
            [("\nauto picks", Some(&auto)), ("your settings pick", chosen.filter(|info| **info != auto))]
        {
            if let Some((index, info)) = info.and_then(|info| Some((index_of(info)?, info))) {
                print(format_args!("{subject} {index}: {info}"))?;
            }
        }
    }
    selected?;
    Ok(())
}
