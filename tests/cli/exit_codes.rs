//! Exit codes, error messages, I/O failures and escaping of user-supplied text.

use std::io::Read;
use std::process::Stdio;

use crate::support::{CommandOutput, TestDirectory, run_reclens};

const SPECIAL_CHARACTER_EVENTS: &str = "customer,product,name\na,1,=SUM(A1)\na,2,\x1b[31mred\u{9b}\na,3,\"원피스, 12\"\" 🙂\"\n@b,4,plain\n";

#[test]
fn usage_errors_exit_with_2_and_data_errors_with_1() {
    run_reclens("recommend sample:textbook -k 0")
        .assert_failure(2, "`0` is not a whole number from 1");
    run_reclens("recommend sample:textbook -k 5,6").assert_failure(2, "reclens evaluate");
    run_reclens("explain sample:textbook").assert_failure(2, "--customer");
    run_reclens("recomend sample:textbook").assert_failure(2, "did you mean `reclens recommend");
    run_reclens("").assert_failure(2, "needs a terminal");
    run_reclens("recommend sample:textbook --customer CID001").assert_failure(1, "`CID0001`");
    run_reclens("recommend sample:textbook --similarity keywords").assert_failure(1, "--searches");
    run_reclens("recommend sample:textbook --cut 1999-01-01").assert_failure(1, "outside the data");
    run_reclens("evaluate sample:textbook --cut 2999-01-01").assert_failure(1, "outside the data");
    run_reclens("evaluate sample:textbook --cut none").assert_failure(1, "nothing is held back");
    run_reclens("recommend sample:textbook --features colour").assert_failure(1, "Image, Price");
    let directory = TestDirectory::new()
        .with_file("e.csv", "customer,product\na,x\n")
        .with_file("c.csv", "customer,product,step\na,x,click\n");
    directory.run("recommend e.csv --generator cbbm").assert_failure(1, "--products FILE");
    directory.run("recommend c.csv").assert_failure(1, "no purchases");
    directory.run("report c.csv -o c.html").assert_failure(1, "no purchases");
    run_reclens("explain sample:textbook --customer CID0001 --product 15 --ignore 15")
        .assert_failure(1, "is ignored");
}

#[test]
fn handles_huge_limits_and_single_event_dataset() {
    let full_output = run_reclens("recommend sample:textbook -k 6 -n 19").assert_success().stdout;
    assert_eq!(
        run_reclens("recommend sample:textbook -k 1000000000 -n 1000000000")
            .assert_success()
            .stdout,
        full_output
    );
    let directory = TestDirectory::new().with_file("e.csv", "customer,product\na,x\n");
    assert_eq!(
        directory.run("recommend e.csv --clusters 8 --format json").assert_success().stdout,
        "[]\n"
    );
    assert!(
        directory.run("recommend e.csv --repeats").assert_success().stdout.contains("\na,1,x,,0.")
    );
    let fallback_output =
        directory.run("recommend e.csv --repeats --generator weighted").assert_success().stdout;
    assert!(fallback_output.ends_with("a,1,x,,,best-seller\n"));
}

#[test]
fn escapes_formulas_and_control_characters_in_every_format() {
    let directory = TestDirectory::new().with_file("e.csv", SPECIAL_CHARACTER_EVENTS);
    let run_with_format = |format: &str| {
        directory.run(&format!("recommend e.csv --customer @b --format {format}")).assert_success()
    };
    let csv = run_with_format("csv").stdout;
    assert!(csv.contains("'@b,1,1,'=SUM(A1),") && csv.contains("\"원피스, 12\"\" 🙂\""), "{csv}");
    assert_eq!(run_with_format("json").parse_json()[0]["name"], "=SUM(A1)");
    for CommandOutput { stdout, stderr, .. } in ["csv", "json", "table"]
        .map(run_with_format)
        .into_iter()
        .chain([directory.run("inspect e.csv --format table")])
    {
        assert!(!(stdout + &stderr).contains(['\x1b', '\u{9b}']));
    }
}

#[test]
fn infers_format_from_extension_and_round_trips_parquet() {
    let directory = TestDirectory::new();
    for name in ["l.json", "l.parquet"] {
        assert_eq!(
            directory.run(&format!("recommend sample:textbook -o {name}")).assert_success().stdout,
            ""
        );
    }
    let rows =
        serde_json::from_str::<Vec<serde_json::Value>>(&directory.read_file("l.json")).unwrap();
    let filtered_rows =
        directory.run("recommend sample:textbook --exclude l.parquet --format json").parse_rows();
    let to_pair = |row: &serde_json::Value| (row["customer"].clone(), row["product"].clone());
    assert!(
        !rows.is_empty()
            && filtered_rows.iter().all(|new| rows.iter().all(|old| to_pair(old) != to_pair(new)))
    );
    directory
        .run("recommend sample:textbook -o l.xlsx")
        .assert_failure(2, "`.xlsx` names no output format");
}

#[test]
fn output_is_atomic_and_never_overwrites_input() {
    let directory = TestDirectory::new()
        .with_file("e.csv", SPECIAL_CHARACTER_EVENTS)
        .with_file("old.csv", "kept");
    directory.run("recommend e.csv -o ./e.csv").assert_failure(1, "it is an input");
    directory.run("recommend e.csv --customer nobody -o old.csv").assert_failure(1, "nobody");
    directory
        .run("recommend e.csv -o missing/l.csv")
        .assert_failure(1, "cannot write missing/l.csv");
    assert_eq!(
        (
            directory.read_file("e.csv").as_str(),
            directory.read_file("old.csv").as_str(),
            directory.count_files()
        ),
        (SPECIAL_CHARACTER_EVENTS, "kept", 2)
    );
}

#[cfg(target_os = "linux")]
#[test]
fn full_disk_causes_write_error() {
    run_reclens("recommend sample:textbook -o /dev/full")
        .assert_failure(1, "cannot write /dev/full");
}

#[test]
fn broken_pipe_exits_without_error() {
    let directory = TestDirectory::new();
    let mut child = directory
        .build_command("recommend sample:boutique")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let output = CommandOutput::from(child.wait_with_output().unwrap()).assert_success();
    assert!(
        !output.stderr.contains("error") && !output.stderr.contains("panic"),
        "{}",
        output.stderr
    );
}

#[cfg(unix)]
#[test]
fn killed_process_leaves_no_output_file() {
    use std::io::Write;
    let directory = TestDirectory::new();
    let mut child =
        directory.build_command("recommend - -o lists.csv").stdin(Stdio::piped()).spawn().unwrap();
    // The input exceeds the pipe's capacity, so `write_all` returns only after the child has opened
    // its output and started reading.
    child
        .stdin
        .as_mut()
        .unwrap()
        .write_all("customer,product\n".repeat(100_000).as_bytes())
        .unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(directory.count_files(), 0);
}

#[cfg(target_os = "linux")]
#[test]
fn rejects_output_path_that_is_redirected_to_stdin() {
    let directory = TestDirectory::new().with_file("e.csv", SPECIAL_CHARACTER_EVENTS);
    let input = std::fs::File::open(directory.path().join("e.csv")).unwrap();
    CommandOutput::from(
        directory.build_command("recommend - -o e.csv").stdin(input).output().unwrap(),
    )
    .assert_failure(1, "it is an input");
}

const ORDERS: &str =
    "customer,product,name,Material\nann,1,Red cup,Clay\nbo,1,Red cup,Clay\nbo,2,Blue cup,Glass\n";

#[test]
fn data_argument_appends_to_events_of_settings_file() {
    let settings = "events = 'old.csv'\ngenerator = 'popular'";
    let directory =
        TestDirectory::new().with_file("best.toml", settings).with_file("new.csv", ORDERS);
    directory.run("recommend best.toml new.csv").assert_failure(1, "give them as --events FILE");
    let directory = directory.with_file("old.csv", "customer,product\ncy,1\n");
    let list_customers = |command_line| {
        directory
            .run(&format!("{command_line} --format json"))
            .parse_rows()
            .iter()
            .map(|row| row["customer"].to_string())
            .collect::<String>()
    };
    assert_eq!(list_customers("recommend best.toml new.csv"), r#""ann""cy""#);
    assert_eq!(list_customers("recommend best.toml --events new.csv"), r#""ann""#);
    assert!(
        directory
            .run("inspect best.toml new.csv")
            .stderr
            .contains("Read the events of old.csv and new.csv.")
    );
    directory.run("recommend best.toml best.toml").assert_failure(2, "a second settings file");
}

#[test]
fn empty_flags_clear_saved_filters() {
    let settings = "events = 'e.csv'\nonly = 'Material=Clay'\nexclude = 'gone.txt'";
    let directory = TestDirectory::new()
        .with_file("s.toml", settings)
        .with_file("e.csv", ORDERS)
        .with_file("gone.txt", "2");
    let run_recommend = |flags| {
        directory
            .run(&format!("recommend s.toml --customer ann --format json {flags}"))
            .parse_json()
    };
    assert!(run_recommend("--only=")[0].is_null() && run_recommend("--exclude=")[0].is_null());
    assert_eq!(run_recommend("--only= --exclude=")[0]["product"], "2");
}

#[test]
fn common_usage_errors_suggest_specific_fix() {
    let directory = TestDirectory::new().with_file("e.csv", ORDERS);
    directory
        .run("recommend e.csv --bought blue")
        .assert_failure(1, "products with a matching name: `2` (Blue cup)");
    directory.run("recommend e.csv --repeats false").assert_failure(2, "--repeats=false");
    directory.run("recommend e.csv -o new/").assert_failure(1, "it is a directory");
    directory.run("e.csv recommend").assert_failure(2, "the command comes first");
    directory.run("-k 5 recommend e.csv").assert_failure(2, "the command comes first");
    assert!(
        directory.run("audience e.csv --product 1").stderr.contains("Everybody has bought Red cup")
    );
}

#[test]
fn keep_option_resolves_email_header_alias() {
    let directory = TestDirectory::new()
        .with_file("e.csv", "customer,sku,Email (Billing)\n1,a,\n2,b,b@x.example\n");
    let rows = directory.run("audience e.csv --product a --keep email --format json").parse_json();
    assert_eq!(rows[0]["Email (Billing)"], "b@x.example");
}

#[cfg(unix)]
#[test]
fn file_size_limit_causes_write_error() {
    let directory = TestDirectory::new();
    let script = r#"ulimit -f 8; exec "$0" recommend sample:boutique -o lists.csv"#;
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_reclens")]).current_dir(directory.path());
    CommandOutput::from(shell.output().unwrap()).assert_failure(1, "cannot write lists.csv");
    assert_eq!(directory.count_files(), 0);
}
