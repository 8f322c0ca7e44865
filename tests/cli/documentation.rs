//! Checks the README, docs/, `--help` text and shell completions against the binary.

use std::path::{Path, PathBuf};

use reclens::internals::tui::format_key_table;

use crate::support::{CommandOutput, TestDirectory, run_reclens};

fn get_manifest_directory() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn read_doc_pages() -> Vec<(PathBuf, String)> {
    let docs = std::fs::read_dir(get_manifest_directory().join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    docs.chain([get_manifest_directory().join("README.md")])
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

/// Returns the arguments of each `reclens` command line in the code blocks of `page`.
fn extract_commands(page: &str) -> Vec<Vec<String>> {
    let mut is_fenced = false;
    let code_lines = page.lines().filter(|line| {
        is_fenced ^= line.starts_with("```");
        is_fenced || line.starts_with("    ")
    });
    let split_arguments = |line: &str| {
        let line = line.split(" #").next().unwrap().replace(['[', ']'], "");
        let segments = line.split('"').enumerate();
        segments
            .flat_map(|(index, segment)| {
                if index % 2 == 1 {
                    vec![segment.to_owned()]
                } else {
                    segment.split_whitespace().map(String::from).collect()
                }
            })
            .collect()
    };
    code_lines
        .filter_map(|line| line.trim().strip_prefix("reclens "))
        .map(split_arguments)
        .collect()
}

/// Commands on a sample must succeed. Other commands may fail only because an input file does not
/// exist.
#[test]
fn documented_commands_run() {
    let mut sample_command_count = 0;
    for (path, page) in read_doc_pages() {
        let directory = TestDirectory::new();
        for arguments in extract_commands(&page) {
            let arguments = arguments.iter().map(|argument| match argument.as_str() {
                "N" => "5",
                "ID" => "C0042",
                argument => argument,
            });
            let arguments: Vec<_> = arguments.collect();
            let CommandOutput { exit_code, stderr, .. } =
                directory.build_command("").args(&arguments).output().unwrap().into();
            let uses_sample = arguments.iter().any(|argument| argument.starts_with("sample"));
            let has_succeeded = exit_code == Some(0) || stderr.contains("needs a terminal");
            let is_missing_file =
                |argument: &&str| stderr.starts_with(&format!("error: cannot read {argument}: "));
            assert!(
                has_succeeded
                    || (!uses_sample
                        && exit_code == Some(1)
                        && arguments.iter().any(is_missing_file)),
                "{}: {arguments:?}: {stderr}",
                path.display()
            );
            sample_command_count += usize::from(uses_sample);
        }
    }
    assert!(sample_command_count >= 15);
}

#[test]
fn relative_link_targets_exist() {
    for (path, page) in read_doc_pages() {
        let targets = page.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.starts_with("http")) {
            assert!(path.with_file_name(target).exists(), "{}: {target}", path.display());
        }
    }
}

#[test]
fn documented_keys_match_key_bindings() {
    let page = std::fs::read_to_string(get_manifest_directory().join("docs/keys.md"))
        .unwrap()
        .replace('\r', "");
    assert!(
        page.ends_with(&format_key_table()),
        "docs/keys.md should end with:\n{}",
        format_key_table()
    );
}

#[test]
fn command_help_omits_inapplicable_options() {
    let directory = TestDirectory::new();
    for (command, visible_option, hidden_option) in [
        ("recommend", "--generator <", "--lists <"),
        ("neighbors", "--clusters <", "--generator <"),
        ("audience", "--exclude <", "--generator <"),
        ("related", "--exclude <", "--similarity <"),
        ("split", "--horizon <", "--top <"),
    ] {
        let help = directory.run(&format!("{command} --help")).assert_success().stdout;
        assert!(help.contains(visible_option) && !help.contains(hidden_option), "{help}");
    }
    assert!(directory.run("evaluate --help").assert_success().stdout.contains("--lists <"));
    directory.run("inspect sample:textbook --generator mfp --metric ndcg").assert_success();
}

#[test]
fn completions_include_commands_and_options_for_every_shell() {
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = run_reclens(&format!("completions {shell}")).assert_success().stdout;
        assert!(["audience", "validation-cut"].iter().all(|word| script.contains(word)), "{shell}");
    }
    run_reclens("completions csh").assert_failure(2, "bash");
}
