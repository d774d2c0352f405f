// SPDX-License-Identifier: GPL-2.0

//! What `cargo xtask test` prints about saved results. None of this builds or boots anything.

use std::{fs, process::Command};
use tempfile::TempDir;

struct Output {
    success: bool,
    stdout: String,
    stderr: String,
}

fn xtask(cache: &TempDir, arguments: &str, module: Option<&str>) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xtask"));
    command.arg("test").args(arguments.split(' '));
    command.env("RPCRDMA_CACHE", cache.path());
    command.env_remove("RPCRDMA_KO").env_remove("RPCRDMA_SEED");
    command.envs(module.map(|file| ("RPCRDMA_KO", file)));
    let output = command.output().unwrap();
    Output {
        success: output.status.success(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

#[test]
fn lists_give_scripts_bare_names() {
    let cache = tempfile::tempdir().unwrap();
    let plain = xtask(&cache, "--list lint/docs", None);
    assert_eq!((&*plain.stdout, &*plain.stderr), ("lint/docs\n", ""));

    let soak = xtask(&cache, "--soak --list lint/docs", None);
    assert!(soak.success);
    assert_eq!(soak.stdout, "lint/docs\n");
    assert!(soak.stderr.contains("0 fresh, 0 failed, 1 stale"));
}

#[test]
fn status_fails_while_anything_is_stale_and_writes_nothing() {
    let cache = tempfile::tempdir().unwrap();
    let status = xtask(&cache, "--status lint/docs", None);
    assert!(!status.success);
    assert_eq!(
        status.stdout,
        "stale  lint/docs (never run)\n0 fresh, 0 failed, 1 stale\n"
    );
    assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 0);
}

#[test]
fn a_damaged_file_stops_a_soak_but_not_a_list() {
    let cache = tempfile::tempdir().unwrap();
    let file = cache.path().join("results.json");
    fs::write(&file, "{").unwrap();
    for (arguments, success, stdout) in [
        ("--soak --list lint/docs", true, "lint/docs\n"),
        ("--status lint/docs", false, ""),
        ("--soak lint/docs", false, ""),
    ] {
        let output = xtask(&cache, arguments, None);
        assert_eq!((output.success, &*output.stdout), (success, stdout));
        assert!(output.stderr.contains("results.json is damaged"));
    }
    assert_eq!(fs::read_to_string(file).unwrap(), "{");
}

#[test]
fn another_module_has_no_saved_results() {
    let cache = tempfile::tempdir().unwrap();
    for (arguments, module, cause) in [
        ("--status data", Some("rpcrdma.ko"), "with RPCRDMA_KO"),
        ("--status --module c data", None, "with --module"),
    ] {
        let output = xtask(&cache, arguments, module);
        assert_eq!((output.success, &*output.stdout), (false, ""));
        assert!(output.stderr.contains(cause), "{}", output.stderr);
    }
}
