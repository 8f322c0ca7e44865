//! Loading data, the cutoff, exports and saved settings.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use reclens::internals::tui::LaunchOptions;

use super::support::{TuiDriver, create_event_file};
use crate::support::{TestDirectory, capture_stdout};

#[test]
fn data_screen_changes_cutoff_and_opens_other_dataset() {
    let mut driver = TuiDriver::open("sample:boutique", 140, 40);
    driver
        .send_keys("7")
        .assert_screen_contains("57,812 rows")
        .assert_screen_contains("cut 26 May")
        .assert_screen_contains("원피스")
        .assert_screen_contains("% empty");
    driver
        .send_keys("(")
        .assert_screen_contains("Back-test to 23 May")
        .send_keys("C2024-04-01\n")
        .assert_screen_contains("cut 1 Apr");
    driver
        .send_keys("ono/such.csv\n")
        .assert_screen_contains("Not opened")
        .send_keys(" ")
        .assert_screen_contains("boutique");
    driver.send_keys("otext\n").assert_screen_contains("Recommended for CID0001");
}

#[test]
fn export_records_mode_and_confirms_overwrite() {
    let (directory, mut driver) = (TestDirectory::new(), TuiDriver::open_textbook(140, 40));
    let path = directory.path().join("list.csv");
    let read_export = || std::fs::read_to_string(&path).unwrap();
    driver.send_keys("e").submit_path(&path);
    assert!(
        read_export()
            .contains("CID0001,1,15,Wool pleated skirt,0.804505229,cbbm,\"Back-test to 2024-05-25"),
        "{}",
        read_export()
    );
    driver.send_keys("tE").submit_path(&path);
    driver
        .assert_screen_contains("Replace the file?")
        .send_keys("yes\n")
        .assert_screen_contains("Wrote ");
    assert!(read_export().contains("CID0002,1,") && read_export().contains("Today"));
}

#[test]
fn displayed_command_reproduces_exported_list() {
    let (directory, mut driver) =
        (TestDirectory::new(), TuiDriver::open("sample:boutique", 200, 50));
    let path = directory.path().join("list.csv");
    driver.send_keys("Mc+Sx>e").submit_path(&path);
    let screen = driver.send_keys("y").read_screen();
    let line = screen.lines().find_map(|line| line.strip_prefix("reclens recommend ")).unwrap();
    let cli_output = capture_stdout(&format!("recommend {line}"));
    let exported = std::fs::read_to_string(path).unwrap();
    assert_eq!(cli_output.lines().count(), 12);
    assert!(
        exported
            .lines()
            .zip(cli_output.lines())
            .all(|(exported, cli_output)| exported.starts_with(cli_output))
    );
}

#[test]
fn wide_characters_stay_aligned_and_escape_sequences_are_sanitized() {
    let (_directory, path) = create_event_file(
        "customer,product,name\na,1,mug\nb,1,mug\nb,2,원피스 🙂\nb,3,\x1b[2Jcup\nc,4,jar\nc,5,lid\n",
    );
    let launch =
        LaunchOptions { data_paths: vec![path], customer: Some("a".into()), ..Default::default() };
    let screen = TuiDriver::from_launch_options(launch, 140, 40)
        .send_keys("t")
        .assert_screen_contains("원피스 🙂")
        .assert_screen_contains("[2Jcup")
        .read_screen();
    assert!(!screen.contains('\x1b'));
    assert!(
        screen
            .lines()
            .skip(2)
            .take(37)
            .all(|line| unicode_width::UnicodeWidthStr::width(line) == 140),
        "{screen}"
    );
}

#[test]
fn quit_error_names_unwritten_files() {
    let (directory, mut driver) =
        (TestDirectory::new(), TuiDriver::open("sample:boutique", 80, 24));
    let paths = ["first.html", "second.html"].map(|name| directory.path().join(name));
    for path in &paths {
        let keys =
            [(KeyCode::Char('R'), KeyModifiers::NONE), (KeyCode::Char('u'), KeyModifiers::CONTROL)];
        for (key, modifiers) in keys {
            driver.app.handle_event(Event::Key(KeyEvent::new(key, modifiers)));
        }
        driver.app.handle_event(Event::Paste(path.display().to_string()));
        driver.app.handle_event(Event::Key(KeyCode::Enter.into()));
    }
    let error = driver.app.close().unwrap_err().to_string();
    for path in &paths {
        assert_ne!(path.exists(), error.contains(path.to_str().unwrap()), "{error}");
    }
}

#[test]
fn ligatures_and_pipe_in_header_preserve_table_alignment() {
    let (_directory, path) =
        create_event_file("customer,product,name,a|b\na,1,ﾊﾞｯｸﾞ,x\nb,2,سلال,y\nc,3,mugs,z\n");
    let mut driver = TuiDriver::open(&path, 80, 24);
    driver.send_keys("t4@\n").assert_screen_contains("a|b").assert_screen_contains("バｯグ");
    let find_row_end = |y| (0..40).find(|&x| driver.buffer[(x, y)].symbol() == "%");
    assert!(
        find_row_end(4).is_some()
            && find_row_end(4) == find_row_end(5)
            && find_row_end(5) == find_row_end(6),
        "{}",
        driver.read_screen()
    );
}

#[test]
fn open_prompt_does_not_match_sample_descriptions() {
    let mut driver = TuiDriver::open_textbook(80, 24);
    driver
        .send_keys("oshop")
        .assert_screen_omits("sample:")
        .send_keys("\n")
        .assert_screen_contains("Not opened")
        .assert_screen_contains("shop");
}
