//! Mutated samples, from a fixed seed: each either loads or is refused, and none panics.
//!
//! `ANYWARP_SOAK` multiplies the number of cases and is also the seed.

use std::fs;

use anywarp::ErrorKind;
use anywarp::internals::Random;

use crate::forge::{deflated, stored, unzipped};
use crate::{load, sample};

/// Extremes of integers, and the opcodes that refer to other objects.
const TELLING: &[u8] = b"\0\x01\x7f\x80\xff(012QRabehjqstu\x85\x8a\x94";

fn below(random: &mut Random, end: usize) -> usize {
    ((random.signed().abs() * end as f32) as usize).min(end - 1)
}

fn mutated(bytes: &[u8], random: &mut Random) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..=below(random, 3) {
        let [at, from] = [(); 2].map(|()| below(random, bytes.len()));
        let run = (1 + below(random, 8)).min(bytes.len() - at.max(from));
        match below(random, 6) {
            0 => bytes[at] ^= 1 << below(random, 8),
            1 => bytes[at] = TELLING[below(random, TELLING.len())],
            2 => bytes[at..at + run].fill(0xff),
            3 => bytes.copy_within(from..from + run, at),
            4 => bytes.insert(at, below(random, 256) as u8),
            _ => _ = bytes.drain(at..at + run),
        }
    }
    bytes
}

fn fuzz(cases: u64, why: &str, original: &[u8], wrap: impl Fn(Vec<u8>) -> Vec<u8>) {
    let soak: u64 = std::env::var("ANYWARP_SOAK").map_or(1, |factor| factor.parse().unwrap());
    let mut random = Random::new(soak);
    for case in 0..cases * soak {
        if let Err(error) = load(&wrap(mutated(original, &mut random))) {
            assert_eq!(error.kind(), ErrorKind::Format, "{why}, case {case}: {error}");
        }
    }
}

#[test]
fn mutated_samples_do_not_panic() {
    files(40);
    pickles(40);
}

#[test]
#[ignore = "slow"]
fn many_mutated_samples_do_not_panic() {
    files(400);
    pickles(400);
}

fn files(cases: u64) {
    for name in ["nested.legacy.pth", "views.legacy.pth", "views.zip.pth", "expected.safetensors"] {
        fuzz(cases, name, &fs::read(sample(name)).unwrap(), |bytes| bytes);
    }
    fuzz(cases, "deflate", &deflated(&unzipped("views.zip.pth")), |bytes| bytes);
    fuzz(cases, "zip64", &stored(&unzipped("views.zip.pth"), true), |bytes| bytes);
}

/// The archive is written afresh, or its checksum would stop the pickle from being parsed.
fn pickles(cases: u64) {
    for name in ["views.zip.pth", "protocol4.zip.pth", "parameters.zip.pth", "whole-module.zip.pth"] {
        let mut files = unzipped(name);
        let (path, pickle) = files.remove(0);
        assert!(path.ends_with("data.pkl"));
        fuzz(cases, name, &pickle, |pickle| stored(&[&files[..], &[(path.clone(), pickle)]].concat(), false));
    }
}
