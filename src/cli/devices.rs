//! `anywarp devices`.

use anywarp::{Device, DeviceInfo};
use serde_json::json;

use crate::Outcome;
use crate::args::Compute;
use crate::terminal::{print, table};

pub fn run(compute: &Compute, json: bool) -> Outcome {
    let found = Device::list();
    let index_of = |device: Device| {
        let info = device.info();
        found.iter().position(|other| *other == info)
    };
    let auto = index_of(Device::auto()?);
    // A wrong flag or variable must not hide the list that shows how to correct it.
    let selected = compute.options().and_then(|options| Device::open(&options)).map(index_of);
    let chosen = selected.as_ref().ok().copied().flatten();

    if json {
        let device = |(index, info): (usize, &DeviceInfo)| {
            let DeviceInfo { name, backend, kind, driver, .. } = info;
            json!({ "index": index, "name": name, "backend": backend.name(), "kind": kind.to_string(), "driver": driver })
        };
        let devices: Vec<_> = found.iter().enumerate().map(device).collect();
        print(json!({ "devices": devices, "auto": auto, "selected": chosen }))?;
    } else {
        let row = |(index, info): (usize, &DeviceInfo)| {
            [
                index.to_string(),
                info.backend.to_string(),
                info.kind.to_string(),
                info.name.clone(),
                info.driver.clone(),
            ]
        };
        print(table(["index", "backend", "kind", "name", "driver"], found.iter().enumerate().map(row)))?;
        if let Some(index) = auto {
            print(format_args!("\nauto picks {index}: {}", found[index]))?;
        }
        if let Some(index) = chosen.filter(|_| chosen != auto) {
            print(format_args!("your settings pick {index}: {}", found[index]))?;
        }
    }
    selected?;
    Ok(())
}
