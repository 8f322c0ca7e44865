//! Helpers that several test modules share: temporary directories, subprocesses and fixtures.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Output};

use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;
use tempfile::TempDir;

/// A temporary directory for input and output files, and the working directory of commands.
pub struct TestDirectory(TempDir);

/// The exit code and captured output of a finished process.
pub struct CommandOutput {
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl TestDirectory {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Returns the absolute path of `name` as a command-line argument.
    pub fn resolve_path(&self, name: &str) -> String {
        self.path().join(name).display().to_string()
    }

    pub fn with_file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    pub fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.path().join(name)).unwrap()
    }

    pub fn count_files(&self) -> usize {
        fs::read_dir(self.path()).unwrap().count()
    }

    pub fn build_command(&self, command_line: &str) -> Command {
        build_command(self.path(), command_line)
    }

    pub fn run(&self, command_line: &str) -> CommandOutput {
        run_reclens_in_directory(self.path(), command_line)
    }
}

/// Builds a `reclens` command that runs in `directory`. `command_line` is split on whitespace.
pub fn build_command(directory: &Path, command_line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_reclens"));
    command.current_dir(directory).args(command_line.split_whitespace());
    command
}

pub fn run_reclens_in_directory(directory: &Path, command_line: &str) -> CommandOutput {
    build_command(directory, command_line).output().unwrap().into()
}

/// Runs `command_line` in an empty temporary directory.
pub fn run_reclens(command_line: &str) -> CommandOutput {
    TestDirectory::new().run(command_line)
}

#[track_caller]
pub fn capture_stdout(command_line: &str) -> String {
    run_reclens(command_line).assert_success().stdout
}

/// Runs `command_line` with `--format json` and parses the rows.
#[track_caller]
pub fn query_rows(command_line: &str) -> Vec<Value> {
    run_reclens(&format!("{command_line} --format json")).parse_rows()
}

impl From<Output> for CommandOutput {
    fn from(output: Output) -> Self {
        let decode_utf8 = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            exit_code: output.status.code(),
            stdout: decode_utf8(&output.stdout),
            stderr: decode_utf8(&output.stderr),
        }
    }
}

impl CommandOutput {
    #[track_caller]
    pub fn assert_success(self) -> Self {
        assert_eq!(self.exit_code, Some(0), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn parse_json(self) -> Value {
        serde_json::from_str(&self.assert_success().stdout).unwrap()
    }

    #[track_caller]
    pub fn parse_rows(self) -> Vec<Value> {
        serde_json::from_value(self.parse_json()).unwrap()
    }

    #[track_caller]
    pub fn assert_failure(self, exit_code: i32, expected_message: &str) {
        assert!(
            self.exit_code == Some(exit_code) && self.stderr.contains(expected_message),
            "{:?}: {}",
            self.exit_code,
            self.stderr
        );
    }
}

pub fn compress_gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn run_in_thread_pool<T: Send>(thread_count: usize, operation: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(thread_count).build().unwrap().install(operation)
}

/// Returns a configuration with a fixed seed, so that every run tests the same `case_count` cases.
pub fn create_proptest_config(case_count: u32) -> Config {
    Config {
        cases: case_count,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    }
}
