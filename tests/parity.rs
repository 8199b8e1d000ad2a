//! Every kernel variant on every device, against the reference and against the originals' results.
#![cfg(feature = "onnx")]

mod support;

use anywarp::Backend;
use anywarp::internals::{
    OPERATORS, SCHEMAS, Status, Subject, Target, Workload, seeded, seeded_backward, stored,
};
use support::{ALL, SUBJECTS, adapters, adapters_for_long, assert_all_ok, in_repository, say, test_data};

/// `ANYWARP_EXPECT` lists, with commas, what must be present: a backend, or `backend:part of the driver`.
#[test]
fn the_expected_backends_are_present() {
    let infos: Vec<_> = ALL.iter().map(|subject| subject.info()).collect();
    for info in &infos {
        say(&format!("found {info}, {}, {}", info.kind, info.driver));
    }
    for backend in [Backend::Cpu, Backend::Vulkan, Backend::Metal, Backend::Dx12, Backend::Gl, Backend::Cuda]
    {
        if !infos.iter().any(|info| info.backend == backend) {
            say(&format!("NOT TESTED: the {backend} backend, which has no device here"));
        }
    }
    assert!(!infos.is_empty());
    for expected in std::env::var("ANYWARP_EXPECT").unwrap_or_default().split_terminator(',') {
        let (backend, driver) = expected.split_once(':').unwrap_or((expected, ""));
        let found = infos.iter().any(|info| info.backend.name() == backend && info.driver.contains(driver));
        assert!(found, "{expected} is missing from {infos:?}");
    }
}

#[test]
fn seeded_cases_match_the_reference() {
    let cases = [seeded().unwrap(), seeded_backward().unwrap()].concat();
    for schema in SCHEMAS.iter().filter(|schema| schema.is_public) {
        for op in [schema.name, &format!("{}_backward", schema.name)] {
            assert!(cases.iter().any(|case| case.op == op), "{op} has no case");
        }
    }
    assert_all_ok(SUBJECTS.iter().flat_map(|subject| cases.iter().flat_map(|case| subject.check(case))));
}

#[test]
fn each_operators_first_case_matches_the_reference_on_a_folded_grid() {
    let (mut cases, mut seen) = (seeded().unwrap(), std::collections::HashSet::new());
    // The many variants of these would take a software driver a minute to compile.
    cases.retain(|case| {
        seen.insert(case.op)
            && !["conv", "correlation", "fusion", "concat"].iter().any(|part| case.op.contains(part))
    });
    for adapter in adapters("folded grids") {
        let subject = adapter.limited(|target| target.grid_side = 8).unwrap();
        assert_all_ok(cases.iter().flat_map(|case| subject.check(case)));
    }
}

#[test]
fn the_originals_results_are_reproduced() {
    let cases = stored(&in_repository("tests/ops")).unwrap();
    assert_all_ok(
        SUBJECTS.iter().flat_map(|subject| cases.iter().flat_map(|case| subject.check_stored(case))),
    );
}

#[test]
#[ignore = "needs ANYWARP_TEST_DATA"]
fn all_of_the_originals_results_are_reproduced() {
    let ours: Vec<_> = seeded().unwrap().iter().map(|case| case.op).collect();
    let mut cases = stored(&test_data("fixtures/ops")).unwrap();
    cases.retain(|case| ours.contains(&case.op.as_str()));
    // With no boxes no kernel runs, which parity reports as skipped. tests/api.rs has that case.
    cases.retain(|case| !case.load().is_err_and(|error| error.to_string().contains("the batch is empty")));
    assert_all_ok(
        SUBJECTS.iter().flat_map(|subject| cases.iter().flat_map(|case| subject.check_stored(case))),
    );
}

#[test]
#[ignore = "slow"]
fn full_size_cases_match_the_reference() {
    let cases: Vec<_> = OPERATORS.map(|name| Workload::named(name).unwrap().case().unwrap()).into();
    assert_all_ok(SUBJECTS.iter().flat_map(|subject| cases.iter().flat_map(|case| subject.check(case))));
}

/// Small inputs meet what large ones meet on real devices. A case that cannot be cut finely enough
/// may be declined, but never answered wrongly.
#[test]
fn low_limits_change_no_result() {
    type Lower = fn(&mut Target);
    let limits: [(&str, Lower, bool); 6] = [
        ("grids are folded", |target| target.grid_side = 8, false),
        ("operands are cut into slices and bands", |target| target.binding_words = 20_000, false),
        ("a tile of weights may exceed a binding", |target| target.binding_words = 6400, true),
        ("a plane may exceed a binding", |target| target.binding_words = 1500, true),
        ("depth is cut", |target| target.loop_cap = 700, true),
        ("work is spread over submissions", |target| target.work_cap = 6e5, false),
    ];
    let cases = seeded().unwrap();
    for adapter in adapters_for_long("low limits") {
        for (why, lower, may_decline) in limits {
            println!("{}: {why}", adapter.info());
            let subject = adapter.limited(lower).unwrap();
            let mut outcomes: Vec<_> = cases.iter().flat_map(|case| subject.check(case)).collect();
            let all = outcomes.len();
            outcomes.retain(|outcome| !(may_decline && outcome.status == Status::Skipped));
            assert!(4 * outcomes.len() > 3 * all, "{why}: only {} of {all} ran", outcomes.len());
            assert_all_ok(outcomes);
        }
    }
}

#[test]
fn the_least_that_a_driver_may_offer_runs_everything() {
    let cases = seeded().unwrap();
    for adapter in adapters_for_long("the least limits") {
        let subject =
            adapter.limited(|target| (target.threads, target.shared_bytes) = (128, 16_352)).unwrap();
        assert_all_ok(cases.iter().flat_map(|case| subject.check(case)));
    }
}

/// A real GPU's matrix units get every case. lavapipe's are offered to nobody, and so get their own test.
#[test]
#[ignore = "slow"]
fn lavapipes_matrices_match_the_reference() {
    const CASES: [[&str; 2]; 5] = [
        ["conv", "ragged-batch"],
        ["correlation", "flownetc-window"],
        ["matmul", "several-tiles"],
        ["f16", "deform-conv"],
        ["f16", "transposed-matmul"],
    ];
    let is_capable = |subject: &&&Subject| {
        subject.info().name.contains("llvmpipe") && subject.info().driver.contains("Mesa 26")
    };
    let Some(lavapipe) = adapters("matrices").iter().find(is_capable).copied() else {
        return say("NOT TESTED: cooperative matrices on lavapipe, which need Mesa 26");
    };
    let subject = lavapipe.limited(|target| target.software = false).unwrap();
    let subject = subject
        .only(|case, rank, variant| if case.op == "correlation" { variant == "matrix" } else { rank == 0 });
    let mut cases = seeded().unwrap();
    cases.retain(|case| CASES.contains(&[case.op, &case.name]));
    assert_eq!(cases.len(), CASES.len());
    let outcomes: Vec<_> = cases.iter().flat_map(|case| subject.check(case)).collect();
    assert!(
        outcomes.iter().all(|one| one.op == "f16" || one.variant.as_ref().unwrap().starts_with("matrix")),
        "{outcomes:?}"
    );
    assert_all_ok(outcomes);
}
