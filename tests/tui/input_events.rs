//! Key, mouse and paste events as different terminals report them, and randomized input tests.

use crossterm::event::KeyCode::{Backspace, Char, End};
use crossterm::event::{
    Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseButton, MouseEventKind,
};
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use reclens::internals::tui::{LaunchOptions, TerminalCapabilities};

use super::support::TuiDriver;

const CONTROL: KeyModifiers = KeyModifiers::CONTROL;
const ALT: KeyModifiers = KeyModifiers::ALT;
const SHIFT: KeyModifiers = KeyModifiers::SHIFT;

#[test]
fn handles_key_repeat_and_ignores_key_release() {
    let mut driver = TuiDriver::open_textbook(80, 24);
    for kind in [KeyEventKind::Press, KeyEventKind::Repeat, KeyEventKind::Release] {
        driver.app.handle_event(Event::Key(KeyEvent::new_with_kind(Char('+'), SHIFT, kind)));
    }
    driver.wait_until_idle().assert_screen_contains("Neighbors 5");
}

#[test]
fn alt_gr_symbols_work_as_shortcuts_and_text() {
    let mut driver = TuiDriver::open_textbook(80, 24);
    driver
        .press_modified_key(CONTROL | ALT, Char(']'))
        .assert_screen_contains("Neighbors 5")
        .send_keys("/");
    driver
        .press_modified_key(CONTROL | ALT | SHIFT, Char('Ł'))
        .assert_screen_contains("Find a customer: Ł");
}

#[test]
fn alt_key_is_handled_as_esc_then_key() {
    let mut driver = TuiDriver::open_textbook(80, 24);
    driver
        .send_keys("w")
        .press_modified_key(ALT, Char('7'))
        .assert_screen_omits("which product?")
        .assert_screen_contains("Files");
    assert!(driver.press_modified_key(CONTROL | ALT, Char('c')).app.has_quit());
}

#[test]
fn alt_keys_edit_prompt_by_word() {
    let mut driver = TuiDriver::open_textbook(80, 24);
    driver
        .send_keys("/one two")
        .press_modified_key(ALT, Char('b'))
        .press_modified_key(ALT, Backspace);
    driver.assert_screen_contains("Find a customer: two");
}

#[test]
fn control_keys_are_case_insensitive_and_ctrl_h_is_backspace() {
    let mut driver = TuiDriver::open_textbook(80, 24);
    driver.press_modified_key(CONTROL, Char('j')).assert_screen_contains("Who should hear");
    driver.press_modified_key(CONTROL, Char('h')).assert_screen_contains("Recommended for CID0001");
    assert!(driver.press_modified_key(CONTROL | SHIFT, Char('C')).app.has_quit());
}

#[test]
fn paste_triggers_no_shortcuts_and_sanitizes_control_characters() {
    let mut driver = TuiDriver::open_textbook(80, 24);
    driver.app.handle_event(Event::Paste("q7".into()));
    driver
        .wait_until_idle()
        .assert_screen_contains("Recommended for CID0001")
        .send_keys("/")
        .app
        .handle_event(Event::Paste("a\nb\x1b\n".into()));
    driver.wait_until_idle().assert_screen_contains("Find a customer: a b\u{fffd}");
}

#[test]
fn out_of_bounds_click_closes_help_and_resets_its_scroll_offset() {
    let (mut driver, click) =
        (TuiDriver::open_textbook(80, 24), MouseEventKind::Down(MouseButton::Left));
    let (initial_screen, help_screen) = (driver.read_screen(), driver.send_keys("?").read_screen());
    driver.press_key(End).send_mouse_event(click, u16::MAX, u16::MAX).send_mouse_event(
        click,
        u16::MAX,
        u16::MAX,
    );
    assert_eq!(
        (driver.read_screen(), driver.send_keys("?").read_screen()),
        (initial_screen, help_screen)
    );
}

/// Returns the navigation keys and all printable keys, except those that quit, open a dataset or
/// write a file.
fn list_fuzz_keys() -> Vec<KeyCode> {
    use KeyCode::*;
    let printable = (' '..='~').chain(['한', 'é']).filter(|c| !"qoeEWR".contains(*c)).map(Char);
    let navigation_keys = [
        Enter, Esc, Tab, BackTab, Backspace, Delete, Up, Down, Left, Right, PageUp, PageDown, Home,
        End,
    ];
    printable.chain(navigation_keys.repeat(3)).chain([Esc; 6]).collect()
}

fn fuzz_input(data: &str, seed: u64, event_count: usize) {
    let (mut rng, keys) = (Xoshiro256PlusPlus::seed_from_u64(seed), list_fuzz_keys());
    let mut driver = TuiDriver::open(data, 80, 24);
    for _ in 0..event_count {
        let area = driver.buffer.area;
        match rng.gen_range(0..100) {
            0 => _ = driver.resize_terminal(rng.gen_range(0..45), rng.gen_range(0..16)),
            1..=4 => _ = driver.resize_terminal(rng.gen_range(30..220), rng.gen_range(10..60)),
            5..=8 => {
                let mouse_events = [
                    MouseEventKind::Down(MouseButton::Left),
                    MouseEventKind::ScrollDown,
                    MouseEventKind::ScrollUp,
                ];
                // Excludes the footer row, which has the quit and export controls.
                let (x, y) =
                    (rng.gen_range(0..=area.width), rng.gen_range(0..area.height.max(2) - 1));
                driver.send_mouse_event(*mouse_events.choose(&mut rng).unwrap(), x, y);
            }
            // Key events do not wait for the workers, so frames are rendered while jobs are running.
            _ => driver.app.handle_event(Event::Key((*keys.choose(&mut rng).unwrap()).into())),
        }
        driver
            .draw_frame()
            .assert_screen_omits("internal error in reclens")
            .assert_screen_omits("NaN");
        assert!(!driver.app.has_quit());
    }
}

#[test]
fn random_input_and_resizing_cause_no_errors() {
    fuzz_input("sample:textbook", 1, 6000);
    fuzz_input("sample:boutique", 2, 800);
}

/// A frame rendered immediately after a key press, before any job result is processed, must either
/// show the updated list or be marked "Out of date".
#[test]
fn stale_list_is_marked_out_of_date() {
    let (mut rng, mut driver) =
        (Xoshiro256PlusPlus::seed_from_u64(3), TuiDriver::open("sample:boutique", 80, 24));
    let read_list = |driver: &TuiDriver| {
        driver
            .read_screen()
            .lines()
            .skip(3)
            .take(10)
            .map(|line| line.chars().take(24).collect::<String>())
            .collect::<Vec<_>>()
    };
    let mut stale_count = 0;
    for _ in 0..300 {
        let key = *b"MMSS-+[]<>c{}btJKxXaB".choose(&mut rng).unwrap();
        driver.app.handle_event(Event::Key(KeyCode::Char(key.into()).into()));
        let (is_marked_stale, immediate_list) =
            (driver.draw_frame().read_screen().contains("Out of date"), read_list(&driver));
        driver.wait_until_idle().assert_screen_omits("Out of date");
        assert!(
            is_marked_stale || immediate_list == read_list(&driver),
            "after {}: {immediate_list:#?}",
            char::from(key)
        );
        stale_count += usize::from(is_marked_stale);
    }
    assert!(stale_count > 100);
}

#[test]
fn ascii_and_no_color_modes_apply_to_every_screen() {
    let capabilities = TerminalCapabilities { ascii_only: true, no_color: true };
    let mut driver = TuiDriver::from_launch_options(
        LaunchOptions {
            data_paths: vec!["sample:textbook".into()],
            capabilities,
            ..LaunchOptions::default()
        },
        140,
        40,
    );
    for key in ["M", "%", "#", "m", "\x1b2", "3", "4", "5", "6", "7", "?"] {
        let screen = driver.send_keys(key).read_screen();
        assert!(
            screen.is_ascii(),
            "{:?}",
            screen.chars().filter(|c| !c.is_ascii()).collect::<String>()
        );
        assert!(driver.buffer.content.iter().all(|cell| cell.fg == ratatui::style::Color::Reset));
    }
}
