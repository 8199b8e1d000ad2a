//! Outputs are checked early, and no failure harms a file or leaves one behind.

use std::fs;
use std::path::{Path, PathBuf};

use anywarp::internals::Outputs;
use anywarp::{FlowField, Frame};

use crate::{Report, list, row, sample};

/// A folder that holds `in.png`, `old.flo` and `sub.flo/`.
fn folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("in.png"), "input").unwrap();
    fs::write(folder.path().join("old.flo"), "old").unwrap();
    fs::create_dir(folder.path().join("sub.flo")).unwrap();
    folder
}

fn check(folder: &Path, names: &[&str]) -> anywarp::Result<Outputs> {
    let outputs: Vec<_> = names.iter().map(|name| folder.join(name)).collect();
    Outputs::check(&outputs, &[&folder.join("in.png")])
}

fn contents(folder: &Path) -> Vec<(Option<Vec<u8>>, PathBuf)> {
    list(folder).into_iter().map(|path| (path.is_file().then(|| fs::read(&path).unwrap()), path)).collect()
}

/// Each row is outputs, of which the last is at fault, and the cause.
fn assert_refused(folder: &Path, cases: &[(&[&str], &str)]) {
    let before = contents(folder);
    let mut report = Report::default();
    for &(names, cause) in cases {
        report.refused(cause, check(folder, names), &[names[names.len() - 1], cause]);
    }
    report.equal("the folder", contents(folder), before);
    report.finish();
}

#[test]
fn bad_outputs_are_refused_early() {
    let folder = folder();
    let locked = folder.path().join("locked.flo");
    fs::write(&locked, "locked").unwrap();
    let mut permissions = fs::metadata(&locked).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(&locked, permissions).unwrap();
    fs::hard_link(folder.path().join("in.png"), folder.path().join("hard.png")).unwrap();
    assert_refused(
        folder.path(),
        &[
            (&["new.flo", "a.jpg"], "unknown ending"),
            (&["absent/a.flo"], "does not exist"),
            (&["in.png/a.flo"], "cannot write"),
            (&["sub.flo"], "directory"),
            (&["new.flo/"], "directory"),
            (&["locked.flo"], "read-only"),
            (&["new.flo", "./sub.flo/../new.flo"], "twice"),
            (&["in.png"], "also the input"),
            (&["./sub.flo/../in.png"], "also the input"),
            (&["hard.png"], "also the input"),
        ],
    );
}

#[test]
fn a_late_failure_changes_nothing() {
    let folder = folder();
    let before = contents(folder.path());
    let mut report = Report::default();

    let outputs = check(folder.path(), &["old.flo", "new.npy", "far.kitti.png"]).unwrap();
    report.refused("beyond KITTI", outputs.write(&row(&[[0.0, 512.0]])), &["far.kitti.png", "-512"]);

    let outputs = check(folder.path(), &["old.flo", "sub.flo/a.flo"]).unwrap();
    fs::remove_dir(folder.path().join("sub.flo")).unwrap();
    report.refused("the folder went", outputs.write(&sample()), &["a.flo", "cannot write"]);
    fs::create_dir(folder.path().join("sub.flo")).unwrap();

    report.equal("the folder", contents(folder.path()), before);
    report.finish();
}

#[test]
fn all_outputs_are_written() {
    let folder = folder();
    check(folder.path(), &["old.flo", "wheel.png"]).unwrap().write(&sample()).unwrap();
    assert_eq!(FlowField::open(folder.path().join("old.flo")).unwrap().into_vec(), sample().as_slice());
    assert_eq!(Frame::open(folder.path().join("wheel.png")).unwrap().width(), 3);
    assert_eq!(list(folder.path()).len(), 4);
}

#[cfg(unix)]
mod unix {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn links_and_special_files_are_seen_for_what_they_are() {
        let folder = folder();
        for (link, target) in
            [("soft.png", "in.png"), ("here", "."), ("loop.flo", "loop.flo"), ("to.flo", "new.flo")]
        {
            symlink(target, folder.path().join(link)).unwrap();
        }
        let made = std::process::Command::new("mkfifo").arg(folder.path().join("pipe.flo")).status();
        assert!(made.unwrap().success());
        assert_refused(
            folder.path(),
            &[
                (&["soft.png"], "also the input"),
                (&["here/in.png"], "also the input"),
                (&["new.flo", "to.flo"], "twice"),
                (&["loop.flo"], "loop"),
                (&["pipe.flo"], "not a regular file"),
            ],
        );
    }

    /// A link that appears after the check stands in for a file system that ignores letter case.
    #[test]
    fn names_that_turn_out_to_be_one_file_do_not_replace_each_other() {
        let mut report = Report::default();
        for [first, second] in [["A.flo", "a.flo"], ["É.flo", "é.flo"]] {
            let folder = folder();
            let outputs = check(folder.path(), &[first, second]).unwrap();
            if fs::metadata(folder.path().join("OLD.flo")).is_err() {
                check(folder.path(), &[first, second]).unwrap().write(&sample()).unwrap();
                fs::remove_file(folder.path().join(second)).unwrap();
                symlink(first, folder.path().join(second)).unwrap();
            }
            report.refused(second, outputs.write(&sample()), &[second, "twice"]);
        }
        report.finish();
    }

    #[test]
    fn links_and_permissions_are_kept() {
        let folder = folder();
        let path = |name| folder.path().join(name);
        let mode = |name| fs::metadata(path(name)).unwrap().permissions().mode() & 0o777;
        fs::set_permissions(path("old.flo"), fs::Permissions::from_mode(0o660)).unwrap();
        symlink("old.flo", path("link.flo")).unwrap();
        symlink("sub.flo/later", path("dangling.flo")).unwrap();
        check(folder.path(), &["link.flo", "dangling.flo", "new.flo"]).unwrap().write(&sample()).unwrap();

        let mut report = Report::default();
        for (link, target) in [("link.flo", "old.flo"), ("dangling.flo", "sub.flo/later")] {
            report.equal(
                link,
                (path(link).is_symlink(), FlowField::open(path(target)).is_ok()),
                (true, true),
            );
        }
        report.equal("a replaced file", mode("old.flo"), 0o660);
        report.equal("a new file", mode("new.flo"), mode("in.png"));
        report.finish();
    }
}
