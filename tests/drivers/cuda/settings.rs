//! The machine that the stand-in pretends to be: `STAND_IN_CUDA=key=value,key=value`.
//!
//! | Key | Value | Default |
//! |---|---|---|
//! | `cards` | each card's architecture, with `+` between | `86` |
//! | `version` | the driver's CUDA version | `12040` |
//! | `memory` | each card's bytes | 8 GiB |
//! | `free` | how many of those can be allocated | all |
//! | `start` | how `cuInit` fails: `no-device`, `stub` or `mismatch` | |
//! | `reject` | a part of the name of kernels whose PTX is refused | |
//! | `wrong`, `nan` | the same, of kernels whose results are a little off, or NaN | |
//! | `launch` | what becomes of a launch on card 0: `refused`, `crashes` or `hangs` | |
//! | `graphs` | `refused` when they are made, or `crash` when they are launched | |
//! | `after` | with 1, faults spare the self-check; each further one spares a job, which is a run of 20 launches or more | 0 |
//!
//! `CUDA_VISIBLE_DEVICES` may list cards by number.

use std::collections::HashMap;
use std::sync::LazyLock;

use cudarc::driver::sys::CUresult;

use crate::Outcome;

pub struct Settings {
    pub cards: Vec<u32>,
    pub version: i32,
    pub memory: usize,
    pub free: usize,
    pub start: Outcome,
    pub reject: Option<String>,
    pub wrong: Option<String>,
    pub nan: Option<String>,
    pub launch: Option<String>,
    pub graphs: Option<String>,
    pub after: usize,
}

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let text = std::env::var("STAND_IN_CUDA").unwrap_or_default();
    let mut given: HashMap<_, _> =
        text.split_terminator(',').map(|pair| pair.split_once('=').unwrap()).collect();
    let mut take = |key| given.remove(key).map(String::from);
    let number = |text: Option<String>, default| text.map_or(default, |text| text.parse().unwrap());
    let memory = number(take("memory"), 8 << 30);
    let settings = Settings {
        cards: take("cards").unwrap_or("86".into()).split('+').map(|card| card.parse().unwrap()).collect(),
        version: number(take("version"), 12040) as i32,
        memory,
        free: number(take("free"), memory),
        start: match take("start").as_deref() {
            None => Ok(()),
            Some("no-device") => Err(CUresult::CUDA_ERROR_NO_DEVICE),
            Some("stub") => Err(CUresult::CUDA_ERROR_STUB_LIBRARY),
            Some("mismatch") => Err(CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH),
            Some(other) => panic!("cuInit cannot fail with {other}"),
        },
        reject: take("reject"),
        wrong: take("wrong"),
        nan: take("nan"),
        launch: take("launch"),
        graphs: take("graphs"),
        after: number(take("after"), 0),
    };
    assert!(given.is_empty(), "unknown settings: {given:?}");
    settings
});

/// Whether a setting names this kernel.
pub fn names(setting: &Option<String>, kernel: &str) -> bool {
    setting.as_ref().is_some_and(|part| kernel.contains(part))
        && (SETTINGS.after == 0 || crate::card::CARDS[0].is_due())
}
